"""An image's checks, and how far they proved each op."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from opbake.explain import Cause
from opbake.model.checks import Check, Status
from opbake.model.choices import Required
from opbake.model.errors import Failed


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
class Verdict:
    proof: dict[str, Proof]
    checks: tuple[Check, ...]
    soak: Mapping[str, object] | None = None
    causes: tuple[Cause, ...] = ()
    """What `explain` finds in the output of a soak, or of one of `checks:`, that failed."""
    emulated: bool = False

    @property
    def error(self) -> Failed | None:
        first = next((check for check in self.checks if check.status is Status.FAIL), None)
        return Failed("check-failed", f"{first.title}: {first.message}", first.fix or "") if first else None

    @property
    def ok(self) -> bool:
        return self.error is None
