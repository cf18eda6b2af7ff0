"""The team's local projects, as the resolver sees them."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from opbake.guest.checkout import restore_checkout
from opbake.host.listing import package_files
from opbake.host.settings.addresses import address_of
from opbake.host.trees import copy_files
from opbake.lock.format import Pin
from opbake.model.errors import BadInput
from opbake.model.packages import LocalPackage
from opbake.model.target import Target


@contextlib.contextmanager
def undeclared_projects(target: Target) -> Iterator[dict[str, str]]:
    """Yield a requirement for each local package whose build backend must be asked. It writes files, so gets a copy."""
    with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
        projects = {}
        for package in target.local_packages:
            if package.requires is not None:
                continue
            copy = Path(scratch, "copies", package.name)
            copy_files(copy, package_files(package, target.folder))
            if package.path.is_dir():
                source = restore_checkout(copy, Path(scratch, "checkouts", package.name))
            else:
                source = copy / package.path.name
            projects[package.name] = f"{package.requirement} @ {source.as_uri()}"
        yield projects


def local_pin(package: LocalPackage) -> Pin:
    return Pin(version=package.version or "0", sha256=[package.declaration] if package.path.is_file() else [])


def backend_variables(target: Target) -> dict[str, str]:
    """Return the variables with which uv runs the projects' build backends, here and in the image."""
    variables = {name: value for name, value in target.env.items() if name.startswith("SETUPTOOLS_SCM_")}
    # [tool.uv.sources] has been read with the matrix. In a copy, its paths lead nowhere.
    return variables | {"UV_NO_SOURCES": "1"}


def require_indexes(target: Target, configured: Iterable[str]) -> None:
    """Stop if a project needs an index that is not among the machine's indexes and find-links."""
    known = set(map(address_of, configured))
    for index in target.source_indexes:
        if address_of(index) not in known:
            message = f"The project takes packages from {index}, which is not set on this machine."
            fix = "Add it to PIP_EXTRA_INDEX_URL, or to PIP_FIND_LINKS if it is a plain list of files."
            raise BadInput("missing-index", message, fix)
