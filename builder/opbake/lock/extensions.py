"""Which release of an extension a target takes, and what must go with it. Its source is chosen without uv."""

import re
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from opbake.lock.team_pins import as_constraints, pinned_versions
from opbake.model.errors import BadInput
from opbake.model.extensions import Ceiling, KnownExtension, known_about
from opbake.model.packages import Extension, applies, name_of
from opbake.model.target import Target


def extension_requirement(extension: Extension, target: Target) -> str:
    """Narrow an extension's requirement to the releases that fit the rest of the target."""
    wanted, known = Requirement(extension.requirement), known_about(extension.name)
    wanted.marker = None
    if wanted.url:
        return str(wanted)
    front_ends = [line for line in target.pip if name_of(line) == known.front_end]
    for other in map(Requirement, (*target.constraints, *as_constraints(pinned_versions(target)), *front_ends)):
        if canonicalize_name(other.name) in (extension.name, known.front_end) and applies(other, target.markers):
            wanted.specifier &= other.specifier
    ceiling = known.ceiling
    if ceiling and not extension.local and _holds(ceiling, target) and not wanted.specifier.is_unsatisfiable():
        below = wanted.specifier & f"<{ceiling.release}"
        if below.is_unsatisfiable():
            raise _too_new(wanted, known, ceiling)
        wanted.specifier = below
    if not extension.local:
        _refuse_unfixed(wanted, known, target)
    return str(wanted)


def _refuse_unfixed(wanted: Requirement, known: KnownExtension, target: Target) -> None:
    fixed = known.unreleased_fix
    if not fixed or fixed.accelerator != target.accelerator.name:
        return
    if not (wanted.specifier & f"<={fixed.release}").is_unsatisfiable():
        message = f"No release of {known.name} up to {fixed.release} compiles for {fixed.accelerator}."
        raise BadInput("unresolvable", message, f"Under extensions:, write `{known.name} @ {fixed.source}`.")


def _holds(ceiling: Ceiling, target: Target) -> bool:
    # Beside a base's torch, the libraries are of versions that only the image knows.
    return target.toolkit == ceiling.toolkit and not target.base_brings_torch


def _too_new(wanted: Requirement, known: KnownExtension, ceiling: Ceiling) -> BadInput:
    message = (
        f"{wanted} cannot run with this torch: from {ceiling.release} on, it needs a newer {ceiling.library} "
        f"than CUDA {ceiling.toolkit} has."
    )
    names = " and ".join(filter(None, (known.name, known.front_end)))
    fix = f"Allow a release of {names} below {ceiling.release}, or choose a torch for a newer CUDA."
    return BadInput("unresolvable", message, fix)


def front_end_constraints(target: Target) -> Iterator[str]:
    """Give each front end its extension's range, so that both come out at the same release."""
    for extension in target.extensions:
        front_end = known_about(extension.name).front_end
        if front_end and (releases := Requirement(extension_requirement(extension, target)).specifier):
            yield f"{front_end}{releases}"


def for_toolkit(required: Requirement, extension: Extension, target: Target) -> str:
    """Name the core for the target's CUDA, as setup.py will. A source archive names that of its packer's torch."""
    core = known_about(extension.name).core
    if core and re.fullmatch(rf"{core}\d+", canonicalize_name(required.name)):
        return f"{core}{Version(target.toolkit).major}{required.specifier}"
    return str(required)
