"""The team's local projects, as the resolver sees them."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from opbake.host.trees import copy_files, files_of
from opbake.lock.format import Pin
from opbake.model.packages import LocalPackage
from opbake.model.target import Target


@contextlib.contextmanager
def undeclared_projects(target: Target) -> Iterator[dict[str, str]]:
    """A requirement for each local project whose build backend must be asked. That writes files, so it gets a copy."""
    with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
        projects = {}
        for package in (each for each in target.local_packages if each.requires is None):
            copy = Path(scratch, package.name, package.path.name if package.path.is_file() else "")
            copy_files(Path(scratch), {str(copy / name): path for name, path in files_of(package.path).items()})
            projects[package.name] = f"{package.requirement} @ {copy.as_uri()}"
        yield projects


def _scm_variable(project: str) -> str:
    return f"SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{project.upper().replace('-', '_')}"


def local_pin(package: LocalPackage) -> Pin:
    return Pin(version=package.version or "0", sha256=[package.declaration] if package.path.is_file() else [])


def backend_variables(target: Target) -> dict[str, str]:
    """Return the environment in which the projects' build backends are asked for their requirements."""
    return {_scm_variable(package.name): "0.0.0" for package in target.local_packages}
