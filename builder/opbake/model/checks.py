"""The result of one check, of an image or of the machine."""

from dataclasses import dataclass
from enum import StrEnum

from opbake.model.text import printable

MAX_MESSAGE_CHARACTERS = 2000


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    WARN = "warn"
    SKIP = "skip"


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
