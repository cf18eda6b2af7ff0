"""The versions in a team's own lock file: which of them fit the matrix's torch and DeepSpeed, and which moved."""

import re
from collections.abc import Callable, Mapping, Sequence

from packaging.version import VERSION_PATTERN, Version

from opbake.guest.indexes.refusals import unbuilt_package
from opbake.guest.protocol import name_in
from opbake.host.settings.addresses import is_public
from opbake.lock.format import Lock, Pin
from opbake.model.errors import BadInput
from opbake.model.target import Target
from opbake.model.torch_family import differs_by_channel, is_part_of_torch, is_torch_library
from opbake.model.versions import full_version

# A part of torch that a lock file takes from git has its commit in place of a version.
_VERSION = re.compile(VERSION_PATTERN, re.VERBOSE)

Resolve = Callable[[Mapping[str, Pin], Sequence[str]], list[str]]
"""Takes the versions to prefer and the constraints, and returns an exact requirement for every package."""


def pinned_versions(target: Target) -> dict[str, str]:
    """Return the version of each package that a lock file takes from an index, less the name of torch's channel."""
    return {
        name: pin.version.partition("+")[0] if differs_by_channel(name) else pin.version
        for name, pin in target.pinned.items()
        if _VERSION.fullmatch(pin.version) and not pin.url and name not in ("torch", "deepspeed")
    }


def as_constraints(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]


def fitting(versions: Mapping[str, str], resolve: Resolve) -> dict[str, str]:
    """Return those of the versions that can be kept together."""
    prefer = {name: Pin(version=version) for name, version in versions.items()}
    found = {name_in(line): line.partition("==")[2] for line in resolve(prefer, [])}
    kept = {name: version for name, version in versions.items() if _is_same(version, found.get(name) or version)}
    # uv may have given a preference up only to take the newest release of a package that has none.
    for name in sorted(versions.keys() - kept.keys()):
        if is_part_of_torch(name):
            continue
        try:
            resolve(prefer, as_constraints({**kept, name: versions[name]}))
        except BadInput:
            continue
        kept[name] = versions[name]
    return kept


def blaming_pins(error: BadInput, target: Target) -> BadInput:
    """Say where the versions in one of uv's refusals come from, and what to do about them."""
    words = set(re.findall(r"[\w.-]*\w", error.message))
    named = {name: pin for name, pin in target.pinned.items() if name in words}
    if not named or error.code != "unresolvable" or unbuilt_package(error.message) or "pkg_resources" in words:
        return error
    source = next(iter(named.values())).source
    fix = f"{source} gives those versions. Change the entry or the constraint that rules one out, or update that file."
    for name, pin in named.items():
        if pin.index and not is_public(pin.index):
            fix += f" It takes {name} from {pin.index}: add that to PIP_EXTRA_INDEX_URL if this machine lacks it."
            break
    return BadInput(error.code, error.message, fix)


def _is_same(pinned: str, found: str) -> bool:
    return Version(pinned) in (Version(found), Version(Version(found).public))


def departures(target: Target, lock: Lock) -> list[str]:
    """Say where an image from this lock differs from the team's lock files, in one sentence for each file."""
    sentences = []
    for source in dict.fromkeys(pin.source for pin in target.pinned.values()):
        differences = _differences(source, target, lock)
        if differences:
            reason = "torch and DeepSpeed are the matrix's"
            sentences.append(f"{reason}, so the image differs from {source}: {'; '.join(differences)}")
    return sentences


def _differences(source: str, target: Target, lock: Lock) -> list[str]:
    pins = {name: pin.version for name, pin in target.pinned.items() if pin.source == source}
    torch = lock.packages["torch"].version if "torch" in lock.packages else f"{full_version(target.torch)} of the base"
    ours = {"torch": torch, "deepspeed": lock.deepspeed.commit or lock.deepspeed.version}
    moved = {name: version for name, version in ours.items() if pins.get(name, version) != version}
    for name, version in pinned_versions(target).items():
        if name in pins and name in lock.packages and not _is_same(version, lock.packages[name].version):
            moved[name] = lock.packages[name].version
    told = [f"{name} is {version}, not {pins[name]}" for name, version in moved.items() if not is_torch_library(name)]
    libraries = [name for name in pins if is_torch_library(name) and (name in moved or name not in lock.packages)]
    if libraries:
        told.append(f"{len(libraries)} of torch's libraries, such as {libraries[-1]}, are replaced or left out")
    return told
