from dataclasses import dataclass

from opbake.model.choices import Pull, Required
from opbake.model.references import Reference
from opbake.verify.device_options import DeviceOptions


@dataclass(frozen=True)
class Sharing:
    """How a build shares its stages with builds on other machines."""

    sources: tuple[Reference, ...] = ()
    pushes: bool = False


@dataclass(frozen=True)
class BuildOptions:
    pull: Pull
    required: Required
    device_options: DeviceOptions
    refresh: bool
    for_release: bool
    """A release must be built on the base that the matrix names, never on a bootstrapped one."""
    prebuilt: Reference | None
    """The repository to take the images from, if another builder has made them."""
    sharing: Sharing = Sharing()
