import re
from typing import Literal

from pydantic import BaseModel

from opbake.model.platforms import DEFAULT_PLATFORM


class OsPackage(BaseModel, frozen=True):
    kind: Literal["deb", "rpm"]
    name: str
    version: str
    arch: str
    license: str = ""
    source: str = ""
    """The source package, as a purl's `upstream` names it. Advisories are filed under it."""


class Layer(BaseModel, frozen=True):
    step: str
    size_bytes: int

    @classmethod
    def of_step(cls, command: str, size_bytes: int) -> "Layer":
        """Name a layer: by its short name if opbake's own step made it, and otherwise by its command."""
        own = re.search(r"guest\.steps\.install steps/(\S+)\.json|guest/steps/(system\.sh [\w-]+)", command)
        if own:
            return cls(step=own[1] or own[2], size_bytes=size_bytes)
        if re.match(r".*COPY .* /opt/opbake/\.( |$)", command):
            return cls(step="torch", size_bytes=size_bytes)
        plain = re.sub(r"--mount=\S+|/bin/sh -c|#\(nop\)|# buildkit|\. /opt/opbake/\S+;", "", command)
        return cls(step=" ".join(plain.split())[:80] or "base", size_bytes=size_bytes)


class Software(BaseModel, frozen=True):
    """The part that the image tells by itself."""

    os: str
    python: str
    os_packages: list[OsPackage]
    python_packages: dict[str, str]
    licenses: dict[str, str] = {}
    """Of the Python packages, as their metadata gives them."""
    installed_by_opbake: list[str] = []
    """The Python packages that are still as opbake's steps installed them."""
    toolkits: dict[str, str]
    bundled: dict[str, str]
    """Libraries that no package accounts for."""
    commit: str
    """DeepSpeed's, as its build recorded it."""


class Contents(Software, frozen=True):
    ops: dict[str, list[str]]
    """Each precompiled op, with the archs that its library holds."""
    env: dict[str, str]
    labels: dict[str, str]
    size_bytes: int
    architecture: str = DEFAULT_PLATFORM.architecture
    layers: list[Layer] = []
    """Unpacked, and the oldest first. Only a build's report has them."""
