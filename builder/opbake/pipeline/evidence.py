"""`dist/<id>/` tells what became of the last build, and never loses the evidence of the image that has the tag."""

import contextlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from opbake.host.files import sha256_of, write_atomically
from opbake.model.contents import Contents

REPORT = "report.json"
SBOM = "sbom.cdx.json"
LOG = "build.log"
RUNNING_LOG = "running.log"
PREVIOUS_REPORT = "previous-report.json"
TAGGED = "tagged"
_CHECKSUMS = "SHA256SUMS"
_FILES = (REPORT, SBOM, LOG, "junit.xml", "summary.md", "pushed.txt", "seccomp.json", "deepspeed-*.whl")


@dataclass(frozen=True)
class EvidenceFolder:
    path: Path

    def _files(self) -> list[Path]:
        return [file for pattern in _FILES for file in sorted(self.path.glob(pattern)) if file.is_file()]

    def _checksums(self) -> bytes:
        return "".join(f"{sha256_of(file)}  {file.name}\n" for file in self._files()).encode()

    def seal(self) -> None:
        write_atomically(self.path / _CHECKSUMS, self._checksums())

    def is_whole(self) -> bool:
        """Whether every file is still as the last build left it."""
        return (self.path / _CHECKSUMS).is_file() and (self.path / _CHECKSUMS).read_bytes() == self._checksums()

    def set_aside(self) -> None:
        """Before a build writes anything: copy the evidence of the last image that passed to `tagged/`."""
        report, kept = self.path / REPORT, self.path / TAGGED / REPORT
        if _contents_in(report) is None or (kept.exists() and kept.read_bytes() == report.read_bytes()):
            return
        copy = self.path / f".{TAGGED}"
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        for entry in filter(Path.exists, (*self._files(), self.path / _CHECKSUMS, self.path / "soak")):
            (shutil.copytree if entry.is_dir() else shutil.copy2)(entry, copy / entry.name)
        shutil.rmtree(self.path / TAGGED, ignore_errors=True)
        copy.rename(self.path / TAGGED)

    def previous_contents(self) -> Contents | None:
        """What the image held that had the tag before this one."""
        return _contents_in(self.path / TAGGED / REPORT) or _contents_in(self.path / PREVIOUS_REPORT)

    def supersede(self) -> None:
        """Once a new image has the tag, only the report of the one before it is kept."""
        if (self.path / TAGGED / REPORT).exists():
            (self.path / TAGGED / REPORT).replace(self.path / PREVIOUS_REPORT)
        shutil.rmtree(self.path / TAGGED, ignore_errors=True)


def _contents_in(report: Path) -> Contents | None:
    """Only the report of an image that passed its checks has them."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return Contents.model_validate(json.loads(report.read_bytes())["contents"])
    return None
