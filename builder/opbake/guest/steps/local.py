"""The team's own projects in a build step."""

from __future__ import annotations

from pathlib import Path

from ..checkout import read_checkout, restore_checkout
from ..protocol import BUILT, LocalSource


def local_source(package: LocalSource) -> Path:
    """Return the folder or the archive to build."""
    return restore_checkout(BUILT.parent / package.path, BUILT.with_name("checkouts") / package.name)


def version_variables(package: LocalSource) -> dict[str, str]:
    """Return the variables for the project's build."""
    checkout = read_checkout(BUILT.parent / package.path)
    if checkout and checkout.dirty_on:
        return {"SOURCE_DATE_EPOCH": str(checkout.dirty_on), **package.env}
    return package.env
