"""The report: what `build` and `verify` write, and what `promote`, `diff` and the next build read."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from opbake.host.files import read_text
from opbake.model.checks import Check
from opbake.model.contents import Contents
from opbake.model.errors import BadInput, OpbakeError
from opbake.model.platforms import DEFAULT_PLATFORM
from opbake.model.references import is_bootstrapped
from opbake.model.release import SCHEMA_VERSION, Release, json_text
from opbake.verify.verdict import Proof, Verdict

MAX_REPORT_BYTES = 64 << 20
NAME_A_REPORT = "Name a report.json that `opbake build` wrote, or a folder that holds some."


class Base(BaseModel, frozen=True):
    asked: str
    used: str
    bootstrapped: bool

    @classmethod
    def of(cls, asked: str, used: str) -> "Base":
        return cls(asked=asked, used=used, bootstrapped=is_bootstrapped(asked, used))


class Sif(BaseModel, frozen=True):
    file: str
    sha256: str
    checks: tuple[Check, ...]


class Report(BaseModel, frozen=True, extra="allow"):
    """Only the keys that were given are written. Keys that a later release adds are kept."""

    ok: bool
    proof: dict[str, str]
    checks: tuple[Check, ...] = ()
    soak: dict[str, Any] | None = None
    causes: tuple[dict[str, Any], ...] = ()
    error: dict[str, Any] | None = None
    emulated: bool = False
    """The image ran under an emulator, and not on a CPU of its own platform."""
    contents: Contents | None = None
    """A build gives them only for an image that has its tag."""

    # The rest is a build's alone. It starts with the target's keys from `list`.
    id: str = "the image"
    accelerator: str = ""
    platform: str = str(DEFAULT_PLATFORM)
    deepspeed: str = ""
    torch: str = ""
    python: str = ""
    toolkit: str | None = None
    archs: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    cpu_baseline: str = ""

    image: str | None = None
    image_id: str | None = None
    digest: str | None = None
    size_bytes: int | None = None
    release: Release | None = None
    lock: str | None = None
    wheel: str | None = None
    sif: Sif | None = None
    oldest_driver: int | None = None
    bases: tuple[Base, ...] = ()
    engine: dict[str, str] = {}
    opbake: str = ""
    notes: tuple[str, ...] = ()
    compile: dict[str, int | float] | None = None
    """None if the engine had the compile step's layer."""
    inputs: dict[str, str] | None = None
    revision: str | None = None
    """The team's commit."""
    fingerprint: str = ""
    reused: bool = False
    seconds: float = 0

    @classmethod
    def of_verdict(cls, verdict: Verdict, contents: Contents | None = None, **more: Any) -> "Report":
        report = cls(
            ok=True,
            proof=dict(verdict.proof),
            checks=verdict.checks,
            causes=tuple(cause.as_json() for cause in verdict.causes),
            emulated=verdict.emulated,
            contents=contents,
            **more,
        )
        if verdict.soak:
            report = report.model_copy(update={"soak": dict(verdict.soak)})
        return report.failed_with(verdict.error) if verdict.error else report

    @property
    def verdict(self) -> Verdict:
        return Verdict({op: Proof(level) for op, level in self.proof.items()}, self.checks, self.soak)

    @property
    def uploaded(self) -> Release:
        """The release of a report that is known to have one."""
        assert self.release
        return self.release

    def failed_with(self, error: OpbakeError) -> "Report":
        changes: dict[str, Any] = {"ok": False, "error": error.as_json()}
        if self.image:
            changes["image"] = None
        return self.model_copy(update=changes)

    def released_as(self, release: Release) -> "Report":
        return self.model_copy(update={"release": release, "digest": release.digest})

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=self.model_fields_set)

    def text(self) -> str:
        return f"{json_text(self.as_json())}\n"


def read_report_file(file: Path) -> list[Report]:
    """Read a `report.json`, or the saved output of `--json`, which may report on several targets."""
    return parse_reports(read_text(file, MAX_REPORT_BYTES), str(file))


def parse_reports(text: str, origin: str) -> list[Report]:
    try:
        fields = json.loads(text)
        version = fields.pop("schema")
        if version > SCHEMA_VERSION:
            message = f"{origin} has format version {version}, which is too new."
            raise BadInput("invalid-report", message, "Upgrade opbake.")
        return [Report.model_validate(report) for report in fields.get("targets") or [fields]]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise BadInput("invalid-report", f"{origin} is not an opbake report, or is damaged.", NAME_A_REPORT) from None
