"""Which index each package comes from, and which packages go with a target's torch. Locks and builds both use this.

A package that `model/torch_family.py` does not name comes from the first index that has it.
"""

from packaging.requirements import Requirement
from packaging.version import Version

from opbake.guest.indexes.choosing import PYPI, Indexes
from opbake.guest.indexes.pages import address_of, index_key
from opbake.guest.protocol import Routes
from opbake.host import wheelhouse
from opbake.host.settings import Settings
from opbake.lock.extensions import front_end_constraints
from opbake.model.packages import applies, name_of
from opbake.model.stack import DEFAULT_INDEX, FROM_BASE
from opbake.model.target import Target
from opbake.model.torch_family import VENDOR_ONLY, VENDOR_TOO, is_foreign


def routes(target: Target) -> Routes:
    toolkit_index = target.accelerator.toolkit_index(target)
    tied = tuple(f"{name}={index_key(pin.index)}" for name, pin in target.pinned.items() if pin.is_tied)
    if not target.base_brings_torch:
        return Routes(target.torch_channel, toolkit_index, VENDOR_ONLY, VENDOR_TOO, tied)
    # torchvision and torchaudio come from the channel that this torch would. Gaudi's torch is a build for the CPU.
    usual = target.accelerator.default_torch_index(target.torch, target.toolkit, "", target.platform)
    return Routes({DEFAULT_INDEX: "", FROM_BASE: "cpu"}.get(usual, usual), toolkit_index, VENDOR_ONLY, tied=tied)


def indexes_for(target: Target, settings: Settings) -> Indexes:
    """Return the machine's indexes as the target's build will see them."""
    known = {*map(address_of, settings.indexes), address_of(PYPI)}
    elsewhere = {name: pin for name, pin in target.pinned.items() if pin.index and address_of(pin.index) not in known}
    private = {name: pin.hashes for name, pin in elsewhere.items()}
    environment = settings.host_environment()
    return Indexes(environment, routes(target), private, lambda file: wheelhouse.suits(file, target), private)


def companion_constraints(target: Target) -> tuple[str, ...]:
    """Rule out the releases that name no version of torch, and yet do not fit this one. Metadata decides the rest."""
    torch = Version(target.torch)
    return "torchvision>=0.15", f"torchaudio>=2,<{torch.major}.{torch.minor + 1}", *front_end_constraints(target)


def foreign_requirements(target: Target) -> tuple[str, ...]:
    """List the `pip:` entries that look like part of another build of torch, as a `pip freeze` from there has them."""
    declared = {name_of(line) for project in target.local_sources for line in project.requires or ()}
    asked = [
        line for line in target.pip if name_of(line) not in declared and applies(Requirement(line), target.markers)
    ]
    return tuple(line for line in asked if is_foreign(line, target))
