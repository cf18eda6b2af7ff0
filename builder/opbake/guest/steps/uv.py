"""Running uv with the machine's indexes."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterable, Iterator, Mapping

from ..indexes.choosing import Indexes
from ..indexes.refusals import refuse_unknown_extras
from ..indexes.serving import serving
from ..protocol import TOOLS, Routes, hashes_in, name_in
from .installed import site_folders


@contextlib.contextmanager
def listed(option: str, lines: Iterable[str]) -> Iterator[str]:
    """Yield an option that names a file with these lines."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt", encoding="utf-8") as file:
        print(*lines, sep="\n", file=file, flush=True)
        yield f"{option}={file.name}"


@dataclass(frozen=True)
class Uv:
    """uv is shown placeholders for the packages in `present`, and never their real files."""

    routes: Routes
    present: Mapping[str, str] = field(default_factory=dict)
    locked: Mapping[str, list[str]] = field(default_factory=dict)

    def install(self, lines: Iterable[str], *options: str) -> str:
        """Install the lines of a requirements file, and return what uv printed."""
        lines = list(lines)
        if not lines:
            return ""
        with listed("--requirements", lines) as requirements:
            return self.run("pip install --break-system-packages", requirements, *options)

    def install_pins(self, pins: Iterable[str]) -> None:
        lines = list(pins)
        replace(self, locked=hashes_in(lines)).install(lines, "--no-deps", "--require-hashes")

    def resolve(self, wanted: list[str], *options: str) -> dict[str, str]:
        """Return an exact requirement for each package that installing `wanted` would bring."""
        with tempfile.TemporaryDirectory() as scratch:
            asked, pins = Path(scratch, "wanted"), Path(scratch, "pins")
            asked.write_text("\n".join(wanted), encoding="utf-8")
            printed = self.run("pip compile --no-header --no-annotate", str(asked), f"--output-file={pins}", *options)
            refuse_unknown_extras(printed, wanted)
            return {name_in(line): line for line in pins.read_text(encoding="utf-8").splitlines()}

    def run(self, command: str, *arguments: str, **variables: str) -> str:
        """Run uv, show what it prints, and return that. If it fails, the error's `output` holds it."""
        words = [str(TOOLS / "bin/uv"), *command.split(), f"--python={sys.executable}", "--no-config", *arguments]
        indexes = Indexes(os.environ, self.routes, self.locked)
        printed = []
        with tempfile.TemporaryDirectory() as cache, serving(indexes) as server:
            server.add_placeholders(self.present, site_folders())
            # A cache in the layer's own file system lets uv link files into place instead of copying them.
            env = {"UV_CACHE_DIR": cache, **server.environment(), **variables}
            with subprocess.Popen(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as uv:
                for line in uv.stdout or ():
                    printed.append(line.decode(errors="replace"))
                    print(printed[-1], end="", flush=True)
            if uv.returncode:
                server.raise_fault()
                raise subprocess.CalledProcessError(uv.returncode, words, "".join(printed))
        return "".join(printed)
