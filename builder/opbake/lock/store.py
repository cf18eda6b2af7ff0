"""The `locks/` folder beside the matrix."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from opbake.host.files import read_text, write_atomically
from opbake.lock.format import FORMAT_VERSION, Lock
from opbake.matrix import Matrix
from opbake.model.errors import BadInput
from opbake.model.target import Target

_MAX_LOCK_BYTES = 16 << 20


def read_lock(path: Path) -> Lock:
    try:
        fields = json.loads(read_text(path, _MAX_LOCK_BYTES))
        if isinstance(fields, dict) and isinstance(fields.get("version"), int) and fields["version"] > FORMAT_VERSION:
            message = f"{path} has format version {fields['version']}, and this opbake reads {FORMAT_VERSION}."
            raise BadInput("invalid-lock", message, "Upgrade opbake.")
        return Lock.model_validate(fields)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    fix = "Restore it from git, or delete it and run `opbake lock`."
    raise BadInput("invalid-lock", f"{path} is damaged ({reason}).", fix)


@dataclass(frozen=True)
class LockFolder:
    folder: Path

    @classmethod
    def of(cls, matrix: Matrix) -> "LockFolder":
        return cls(matrix.folder / "locks")

    def path(self, target: Target) -> Path:
        return self.folder / target.id

    def read(self, target: Target) -> Lock | None:
        path = self.path(target)
        return read_lock(path) if path.exists() else None

    def read_current(self, target: Target) -> Lock | None:
        """None for a stale lock too."""
        lock = self.read(target)
        return None if lock and lock.drift(target) else lock

    def write(self, target: Target, lock: Lock) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path(target), lock.text().encode())

    def check(self, targets: Iterable[Target], *, must_be_current: bool) -> None:
        """Refuse, before any target is built, a damaged lock, and if asked a missing or stale one."""
        missing, stale = [], []
        for target in targets:
            if (lock := self.read(target)) is None:
                missing.append(f"{self.path(target)} is missing.")
            elif drift := lock.drift(target):
                stale.append(f"{self.path(target)} is stale: {'; '.join(drift)}.")
        if must_be_current and (missing or stale):
            code = "stale-lock" if stale else "missing-lock"
            raise BadInput(code, "\n".join(missing + stale), "Run `opbake lock`, and commit what it writes.")
