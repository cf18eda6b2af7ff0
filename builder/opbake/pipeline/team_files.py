"""The team's own files in a build context, by their places there."""

import os
from pathlib import Path

from opbake.guest.protocol import LocalSource
from opbake.host.listing import list_files, package_files
from opbake.lock.local_projects import backend_variables
from opbake.model.containerfile import Containerfile
from opbake.model.packages import LocalPackage
from opbake.model.target import Target
from opbake.model.text import first_few

STEPS_CONTEXT = "team"
LOCAL_PACKAGES = "local"


def local_request(package: LocalPackage, target: Target) -> LocalSource:
    place = f"{LOCAL_PACKAGES}/{package.name}"
    if not package.path.is_dir():
        place += f"/{package.path.name}"
    return LocalSource(package.name, place, backend_variables(target))


def team_sources(target: Target) -> dict[str, LocalPackage | Containerfile]:
    """Return all that brings files of the team's, by its folder in the context."""
    packages = {f"{LOCAL_PACKAGES}/{package.name}": package for package in target.local_sources}
    if target.containerfile:
        return {**packages, STEPS_CONTEXT: target.containerfile}
    return {**packages}


def team_files(target: Target) -> dict[str, str | Path]:
    """Return the files to copy and the texts to write, keyed by their place in the context."""
    files: dict[str, str | Path] = {}
    for folder, source in team_sources(target).items():
        if isinstance(source, LocalPackage):
            contents = package_files(source, target.folder)
        else:
            contents = dict(list_files(source, target.folder).files)
            files[folder] = source.context.resolve()
        files |= {f"{folder}/{name}": content for name, content in contents.items()}
    return files


def left_out_note(target: Target) -> str:
    """Name what is not copied because git ignores it. Return an empty text if there is nothing."""
    paths = {path for source in team_sources(target).values() for path in list_files(source, target.folder).left_out}
    if not paths:
        return ""
    shown = first_few([os.path.relpath(path) for path in sorted(paths)], 20)
    return f"not copied, as git ignores them: {shown}; `!PATH` in .dockerignore copies one"
