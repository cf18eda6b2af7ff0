"""A team's pylock.toml, and what opbake takes from any lock file."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.specifiers import SpecifierSet

from opbake.host.files import read_text
from opbake.host.settings.addresses import is_torch_channel
from opbake.matrix.requirements.lines import MAX_LIST_BYTES, git_source
from opbake.matrix.urls import check_url, without_secrets
from opbake.model.errors import InvalidValue
from opbake.model.packages import Pinned
from opbake.model.target import Target
from opbake.model.torch_family import differs_by_channel, is_chosen_by_matrix, is_torch_library

_MOST_PATCH_RELEASES = 40


def read_pylock(file: Path, target: Target) -> dict[str, Pinned | Path]:
    """Return a pin, or else a path, for each package that the target gets."""
    try:
        lock = Pylock.from_dict(tomllib.loads(read_text(file, MAX_LIST_BYTES)))
    except (tomllib.TOMLDecodeError, PylockValidationError) as error:
        raise InvalidValue(f"{file.name} cannot be read: {error}.", "Make that file again.") from None
    check_environment(lock.requires_python, lock.environments or (), file.name, target)
    environment: dict[str, str | frozenset[str]] = {"dependency_groups": frozenset(lock.default_groups or ())}
    environment |= target.markers
    packages = [one for one in lock.packages if not one.marker or one.marker.evaluate(environment, "lock_file")]
    return as_taken({package.name: _entry(package, file) for package in packages})


def _entry(package: Package, file: Path) -> Pinned | Path:
    place = package.directory or package.archive
    if place and place.path:
        return (file.parent / place.path / (place.subdirectory or "")).resolve()
    files = filter(None, (package.archive, package.sdist, *(package.wheels or ())))
    hashes = sorted({one.hashes["sha256"] for one in files if "sha256" in one.hashes})
    return Pinned(file.name, str(package.version or ""), _url_of(package, file), tuple(hashes), package.index or "")


def _url_of(package: Package, file: Path) -> str:
    source = package.vcs or package.archive
    if not source:
        return ""
    url = source.url or (file.parent / (source.path or "")).resolve().as_uri()
    if package.vcs:
        url = f"{package.vcs.type}+{url.removeprefix('git+')}@{package.vcs.commit_id}"
    return f"{url}#subdirectory={source.subdirectory}" if source.subdirectory else url


def check_environment(python: SpecifierSet | None, environments: Sequence[Marker], name: str, target: Target) -> None:
    """Refuse a lock file that was not made for the target's Python and platform."""
    # The matrix does not say which patch release the base has.
    releases = (f"{target.python}.{patch}" for patch in range(_MOST_PATCH_RELEASES))
    if python and not any(map(python.contains, releases)):
        message = f"{name} is for Python {python}, and target {target.id} has {target.python}."
        raise InvalidValue(message, f"Change the python: key, or requires-python and then {name}.")
    if environments and not any(marker.evaluate(target.markers) for marker in environments):
        message = f"{name} is for other environments than target {target.id}'s."
        raise InvalidValue(message, f"Make it for Linux on {target.platform.title} and Python {target.python} too.")


def as_taken(entries: Mapping[str, Pinned | Path]) -> dict[str, Pinned | Path]:
    """Drop from a lock file's entries what the matrix decides: the sources and files of torch and DeepSpeed."""
    taken = dict(entries)
    for name, entry in entries.items():
        if isinstance(entry, Path):
            if name in ("torch", "deepspeed"):
                taken[name] = Pinned("the lock file", f"the one in {entry.name}", is_wanted=False)
        elif is_chosen_by_matrix(name):
            is_brought = name in ("torch", "deepspeed") or ("torch" in entries and is_torch_library(name))
            taken[name] = Pinned(entry.source, _version_of(entry), is_wanted=entry.is_wanted and not is_brought)
        elif entry.url:
            check_url(entry.url)
        elif differs_by_channel(name) or is_torch_channel(entry.index):
            taken[name] = replace(entry, hashes=(), index="")
        else:
            taken[name] = replace(entry, index=without_secrets(entry.index))
    return taken


def _version_of(pin: Pinned) -> str:
    """Return a pin's version, or its commit if it comes from git."""
    if pin.url.startswith("git+"):
        return git_source(pin.url)[1]
    in_file_name = re.findall(r"/\w+-(\d[^-/]*)-[^/]*\.whl", unquote(pin.url))
    return pin.version or "".join(in_file_name[:1])
