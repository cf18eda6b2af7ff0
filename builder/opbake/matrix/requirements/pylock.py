"""A pylock.toml, as a team keeps it or as uv exports it from a uv.lock."""

import functools
import re
import tomllib
from pathlib import Path

from packaging.pylock import Package, Pylock, PylockValidationError

from opbake.host.settings.addresses import is_torch_channel
from opbake.matrix.urls import check_url, without_secrets
from opbake.model.errors import InvalidValue
from opbake.model.packages import Pinned, marker_environment
from opbake.model.target import Target
from opbake.model.torch_family import differs_by_channel, is_part_of_torch, is_torch_library

_MOST_PATCH_RELEASES = 40


def read_pylock(text: str, file: Path, target: Target) -> dict[str, Pinned | Path]:
    """Return a pin, or else a path, for each package that the target gets. Its paths start at `file`'s folder."""
    try:
        lock = _parse(text)
    except (tomllib.TOMLDecodeError, PylockValidationError) as error:
        raise InvalidValue(f"{file.name} cannot be read: {error}.", "Make that file again.") from None
    _check_environment(lock, file.name, target)
    environment: dict[str, str | frozenset[str]] = {"dependency_groups": frozenset(lock.default_groups or ())}
    environment |= marker_environment(target.python)
    packages = {
        package.name: package
        for package in lock.packages
        if not package.marker or package.marker.evaluate(environment, "lock_file")
    }
    return {name: _entry(package, file, has_torch="torch" in packages) for name, package in packages.items()}


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> Pylock:
    return Pylock.from_dict(tomllib.loads(text))


def _check_environment(lock: Pylock, name: str, target: Target) -> None:
    # The matrix does not say which patch release the base has.
    releases = (f"{target.python}.{patch}" for patch in range(_MOST_PATCH_RELEASES))
    if lock.requires_python and not any(map(lock.requires_python.contains, releases)):
        message = f"{name} is for Python {lock.requires_python}, and target {target.id} has {target.python}."
        raise InvalidValue(message, f"Change the python: key, or requires-python and then {name}.")
    if lock.environments and not any(one.evaluate(marker_environment(target.python)) for one in lock.environments):
        message = f"{name} is for other platforms than target {target.id}'s."
        raise InvalidValue(message, f"Make it for Linux on x86-64 and Python {target.python} too.")


def _entry(package: Package, file: Path, *, has_torch: bool) -> Pinned | Path:
    name, version = package.name, str(package.version or "")
    if name == "deepspeed" or is_part_of_torch(name):
        # Wherever the file takes these from, the matrix decides.
        is_wanted = name not in ("torch", "deepspeed") and not (has_torch and is_torch_library(name))
        return Pinned(file.name, package.vcs.commit_id if package.vcs else version, is_wanted=is_wanted)
    place = package.directory or package.archive
    if place and place.path:
        return (file.parent / place.path / (place.subdirectory or "")).resolve()
    index = without_secrets(package.index or "")
    files = filter(None, (package.archive, package.sdist, *(package.wheels or ())))
    hashes = sorted({one.hashes["sha256"] for one in files if "sha256" in one.hashes})
    if is_torch_channel(index) or (differs_by_channel(name) and not package.archive):
        return Pinned(file.name, version, _url_of(package))
    return Pinned(file.name, version, _url_of(package), tuple(hashes), index)


def _url_of(package: Package) -> str:
    source = package.vcs or package.archive
    if not source:
        return ""
    url = source.url or ""
    if package.vcs:
        url = f"{package.vcs.type}+{re.sub(r'^git[+]', '', url)}@{package.vcs.commit_id}"
    if source.subdirectory:
        url += f"#subdirectory={source.subdirectory}"
    check_url(url)
    return url
