"""Lines that name torch or DeepSpeed, whose versions the matrix chooses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from opbake.host.settings.addresses import is_torch_channel
from opbake.matrix.requirements.lines import Item, Wanted, git_source
from opbake.model.errors import InvalidValue
from opbake.model.packages import Pinned, applies, exact_version
from opbake.model.target import Target
from opbake.model.torch_family import differs_by_channel, is_foreign, is_torch_library
from opbake.model.versions import full_version


def check_against_matrix(item: Item, target: Target) -> None:
    """Check that a line for torch or DeepSpeed agrees with the matrix."""
    name, requirement = item.wanted.name, item.wanted.requirement
    if not applies(requirement, target.markers) or (
        requirement.url and _is_matrix_source(name, requirement.url, target)
    ):
        return
    fix = f"Remove it, and choose the version with the {name}: key."
    if name == "deepspeed" and requirement.url and requirement.url.startswith("git"):
        fix = "Write deepspeed: {git: URL, ref: COMMIT} with the same repository and commit."
    # In the matrix itself, a range would seem to choose the version.
    is_choice = not (item.origin.file or item.is_dependency or exact_version(requirement))
    if is_choice or requirement.url or item.wanted.local:
        raise InvalidValue(f"A pip: entry cannot replace {name}.", fix)
    version = target.torch_build if name == "torch" else target.deepspeed.version
    if version and not requirement.specifier.contains(version, prereleases=True):
        message = f"It needs {name}{requirement.specifier}, and target {target.id} has {version}."
        raise InvalidValue(message, f"Change that requirement, or the {name}: key.")


def _is_matrix_source(name: str, url: str, target: Target) -> bool:
    if name == "torch":
        wheel = PurePath(unquote(urlsplit(url).path)).name
        return is_torch_channel(url) and wheel.startswith(f"torch-{target.torch_build}-")
    (repository, ref), ours = git_source(url), target.deepspeed
    if not ours.git:
        return False
    if re.fullmatch("[0-9a-f]{7,40}", ref):
        return ref.startswith(ours.ref) or ours.ref.startswith(ref)
    # A branch or a tag moves, and the matrix says where it stands.
    return repository == git_source(ours.git)[0]


def fitted_to_build(items: Sequence[Item], target: Target) -> tuple[list[Item], dict[str, Pinned]]:
    """Adapt requirements files that were resolved for another build of torch, as `uv export` and `pip freeze` write.

    Return the items without that build's labels, hashes and libraries, and pins for that torch and those libraries.
    """
    listed = [
        item
        for item in items
        if item.origin.file
        and not item.is_dependency
        and exact_version(item.wanted.requirement)
        and applies(item.wanted.requirement, target.markers)
    ]
    if not _is_another_build([item.wanted for item in listed], target):
        return list(items), {}
    fitted, pins = [], {}
    for item in items:
        name, version = item.wanted.name, exact_version(item.wanted.requirement)
        is_of_that_build = (is_torch_library(name) or differs_by_channel(name)) and item in listed
        if is_of_that_build and (name == "torch" or is_torch_library(name)):
            pins[name] = Pinned(PurePath(item.origin.file).name, version, is_wanted=False)
        if not is_of_that_build:
            fitted.append(item)
        elif not is_torch_library(name):
            release = Requirement(str(item.wanted.requirement))
            release.specifier = SpecifierSet(f"=={version.partition('+')[0]}")
            fitted.append(replace(item, wanted=Wanted(release)))
    return fitted, pins


def _is_another_build(listed: Sequence[Wanted], target: Target) -> bool:
    for torch in (wanted for wanted in listed if wanted.name == "torch"):
        release, _, channel = exact_version(torch.requirement).partition("+")
        has_other_files = channel != target.torch_channel and bool(channel or torch.hashes)
        has_other_libraries = any(is_foreign(str(wanted.requirement), target) for wanted in listed)
        return full_version(release) == full_version(target.torch) and (has_other_files or has_other_libraries)
    return False
