"""`dist/<id>/` tells what became of the last build, and never loses the evidence of the image that has the tag."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from opbake.host.files import sha256_of, write_atomically
from opbake.model.contents import Contents
from opbake.model.errors import BadInput
from opbake.pipeline.evidence.report import NAME_A_REPORT, Report, read_report_file

REPORT = "report.json"
SBOM = "sbom.cdx.json"
LOCK = "lock.json"
JUNIT = "junit.xml"
SUMMARY = "summary.md"
PUSHED = "pushed.txt"
LOG = "build.log"
RUNNING_LOG = "running.log"
SOAK = "soak"
_PREVIOUS_REPORT = "previous-report.json"
_TAGGED = "tagged"
_CHECKSUMS = "SHA256SUMS"
_SEALED = (REPORT, SBOM, LOCK, LOG, JUNIT, SUMMARY, PUSHED, "deepspeed-*.whl")


@dataclass(frozen=True)
class EvidenceFolder:
    path: Path

    @property
    def sif_file(self) -> Path:
        return self.path / f"{self.path.name}.sif"

    def write(self, name: str, text: str | None) -> None:
        """Write a file, or remove it if there is no text, so that none describes an earlier image."""
        if text:
            write_atomically(self.path / name, text.encode())
        else:
            (self.path / name).unlink(missing_ok=True)

    def seal(self) -> None:
        write_atomically(self.path / _CHECKSUMS, self._checksums())

    def sealed_report(self) -> Report | None:
        """Return the last build's report, if every file is still as that build left it."""
        checksums = self.path / _CHECKSUMS
        if checksums.is_file() and checksums.read_bytes() == self._checksums():
            return _report_in(self.path / REPORT)
        return None

    def set_aside(self) -> None:
        """Copy the evidence of the image that has the tag to `tagged/`, before a build writes anything."""
        report, kept = self.path / REPORT, self.path / _TAGGED / REPORT
        if _contents_in(report) is None or (kept.exists() and kept.read_bytes() == report.read_bytes()):
            return
        copy = self.path / f".{_TAGGED}"
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        for file in filter(Path.exists, (*self._sealed_files(), self.path / _CHECKSUMS)):
            shutil.copy2(file, copy)
        if (self.path / SOAK).is_dir():
            shutil.copytree(self.path / SOAK, copy / SOAK)
        shutil.rmtree(self.path / _TAGGED, ignore_errors=True)
        copy.rename(self.path / _TAGGED)

    def previous_contents(self) -> Contents | None:
        """Return the contents of the image that had the tag before this one."""
        return _contents_in(self.path / _TAGGED / REPORT) or _contents_in(self.path / _PREVIOUS_REPORT)

    def supersede(self) -> None:
        """Keep only the report of the image that has just lost its tag."""
        if (self.path / _TAGGED / REPORT).exists():
            (self.path / _TAGGED / REPORT).replace(self.path / _PREVIOUS_REPORT)
        shutil.rmtree(self.path / _TAGGED, ignore_errors=True)

    def _sealed_files(self) -> list[Path]:
        return [file for pattern in _SEALED for file in sorted(self.path.glob(pattern)) if file.is_file()]

    def _checksums(self) -> bytes:
        return "".join(f"{sha256_of(file)}  {file.name}\n" for file in self._sealed_files()).encode()


def read_reports(path: Path) -> list[Report]:
    """Read the reports in a file, or in all the evidence under a folder."""
    if not path.is_dir():
        return read_report_file(path)
    found = sorted(path.rglob(REPORT))
    # Beside a failed build's report, `tagged/` holds that of an earlier release.
    files = [file for file in found if not (file.parent.name == _TAGGED and file.parents[1] / REPORT in found)]
    if not files:
        raise BadInput("invalid-report", f"{path} holds no report.json.", NAME_A_REPORT)
    return [report for file in files for report in read_report_file(file)]


def _report_in(file: Path) -> Report | None:
    try:
        return read_report_file(file)[0]
    except BadInput:
        return None


def _contents_in(file: Path) -> Contents | None:
    report = _report_in(file)
    return report.contents if report else None
