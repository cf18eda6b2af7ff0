from dataclasses import dataclass

from opbake.choices import Pull, Required
from opbake.references import Reference
from opbake.verify.gate import Gate


@dataclass(frozen=True)
class BuildOptions:
    pull: Pull
    required: Required
    gate: Gate
    refresh: bool
    for_release: bool
    """A release must stand on the base that the matrix names, never on a bootstrapped one."""
    prebuilt: Reference | None
    """The repository to take the images from, if another builder has made them."""
