"""The team's own projects in a build step."""

from __future__ import annotations

from pathlib import Path

from ..protocol import BUILT, LocalSource


def version_variables(package: LocalSource) -> dict[str, str]:
    """The context has no .git, so a local project that takes its version from there is given one."""
    return {"SETUPTOOLS_SCM_PRETEND_VERSION": "0.0.0", **package.env}


def local_source(package: LocalSource) -> Path:
    return BUILT.parent / package.path
