"""Checks, and how far they proved each op."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from opbake.choices import Required
from opbake.errors import Failed
from opbake.text import printable

if TYPE_CHECKING:
    from opbake.explain import Cause

MAX_MESSAGE_CHARACTERS = 2000


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    WARN = "warn"
    SKIP = "skip"


class Proof(StrEnum):
    NONE = "none"
    VENDOR = "vendor"
    LOADED = "loaded"
    COMPUTED = "computed"
    SOAKED = "soaked"

    def meets(self, required: Required) -> bool:
        levels = list(Proof)
        return levels.index(self) >= levels.index(Proof.VENDOR if required is Required.LOADED else Proof(required))


@dataclass(frozen=True)
class Finding:
    status: Status
    message: str
    fix: str | None = None


def passed(message: str) -> Finding:
    return Finding(Status.PASS, message)


def failed(message: str, fix: str) -> Finding:
    return Finding(Status.FAIL, message, fix)


def warned(message: str, fix: str) -> Finding:
    return Finding(Status.WARN, message, fix)


def skipped(reason: str) -> Finding:
    return Finding(Status.SKIP, reason)


@dataclass(frozen=True)
class Check:
    id: str
    op: str | None
    status: Status
    message: str
    fix: str | None

    @classmethod
    def of(cls, id: str, op: str | None, finding: Finding) -> "Check":
        message, fix = (printable(text[:MAX_MESSAGE_CHARACTERS]) for text in (finding.message, finding.fix or ""))
        return cls(id, op, finding.status, message, fix or None)

    @property
    def title(self) -> str:
        return f"{self.id} {self.op}" if self.op else self.id


@dataclass(frozen=True)
class Verdict:
    proof: dict[str, Proof]
    checks: tuple[Check, ...]
    soak: Mapping[str, object] | None = None
    causes: tuple["Cause", ...] = ()
    """What `explain` finds in the log of a soak that failed."""

    @classmethod
    def of_json(cls, fields: Mapping[str, Any]) -> "Verdict":
        checks = (Check(**{**check, "status": Status(check["status"])}) for check in fields["checks"])
        return cls({op: Proof(level) for op, level in fields["proof"].items()}, tuple(checks), fields.get("soak"))

    @property
    def error(self) -> Failed | None:
        first = next((check for check in self.checks if check.status is Status.FAIL), None)
        return Failed("check-failed", f"{first.title}: {first.message}", first.fix or "") if first else None

    @property
    def ok(self) -> bool:
        return self.error is None

    def as_json(self) -> dict[str, object]:
        soak = {"soak": self.soak, "causes": [cause.as_json() for cause in self.causes]} if self.soak else {}
        return {"ok": self.ok, "proof": self.proof, "checks": [asdict(check) for check in self.checks], **soak}
