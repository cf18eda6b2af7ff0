from dataclasses import dataclass

from opbake.host.apptainer import Apptainer
from opbake.lock.policy import LockPolicy
from opbake.model.choices import Pull, Required
from opbake.model.references import Reference
from opbake.verify.device_options import DeviceOptions


@dataclass(frozen=True)
class Sharing:
    """How a build shares its stages with builds on other machines."""

    sources: tuple[Reference, ...] = ()
    destination: Reference | None = None
    """The repository that gets the layer cache."""

    @property
    def pushes(self) -> bool:
        return self.destination is not None


@dataclass(frozen=True)
class BuildOptions:
    pull: Pull
    required: Required
    device_options: DeviceOptions
    refresh: bool
    locks: LockPolicy
    prebuilt: Reference | None
    """The repository to take the images from, if another builder has made them."""
    sharing: Sharing = Sharing()
    apptainer: Apptainer | None = None
    """Given if a SIF is wanted."""
    compares_bases: bool = False
    """A bisection's ends pin different images. One bootstrapped base for both would hide that change."""
