"""The folder of compiled objects. Each file is its own SHA-256, then an entry as ccache sent it."""

import contextlib
import hashlib
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from opbake.host.files import write_atomically

KEY = re.compile(r"[0-9a-z]{20,80}")
_DIGEST_BYTES = 32


class CorruptEntry(Exception):
    pass


@dataclass(frozen=True)
class Usage:
    entries: int
    bytes: int

    @classmethod
    def of(cls, files: list[Path]) -> "Usage":
        return cls(len(files), sum(file.stat().st_size for file in files))


@dataclass(frozen=True)
class ObjectStore:
    folder: Path

    @classmethod
    def at(cls, chosen: Path | None) -> "ObjectStore":
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "opbake"
        return cls((chosen or usual).expanduser())

    @property
    def _objects(self) -> Path:
        """Named after the format, so that a later one can live beside it."""
        return self.folder / "objects-v1"

    def get(self, key: str) -> bytes | None:
        file = self._objects / key
        if not file.is_file():
            return None
        stored = file.read_bytes()
        digest, entry = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest != hashlib.sha256(entry).digest():
            raise CorruptEntry
        # Pruning goes by last use. A folder that is read-only still serves.
        with contextlib.suppress(OSError):
            file.touch()
        return entry

    def put(self, key: str, entry: bytes) -> None:
        self._objects.mkdir(parents=True, exist_ok=True)
        write_atomically(self._objects / key, hashlib.sha256(entry).digest() + entry)

    def _files(self) -> list[Path]:
        return [file for file in self._objects.glob("*") if file.is_file()]

    def usage(self) -> Usage:
        return Usage.of(self._files())

    def prune(self, keep_days: float) -> Usage:
        """Remove what no build has used in that time, and return how much that was."""
        unused = [file for file in self._files() if file.stat().st_mtime <= time.time() - keep_days * 86400]
        removed = Usage.of(unused)
        for file in unused:
            file.unlink(missing_ok=True)
        return removed
