"""What a target installs beside torch and DeepSpeed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.model.platforms import Platform

Markers = dict[str, str]


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def exact_version(requirement: Requirement) -> str:
    """Return the one version that a requirement allows, if there is just one."""
    exact = (part for part in requirement.specifier if part.operator in ("==", "===") and "*" not in part.version)
    return next((part.version for part in exact), "")


def marker_environment(python: str, platform: Platform) -> Markers:
    """Return what markers are evaluated against: the image, not this machine."""
    short = ".".join(python.split(".")[:2])
    return {
        "python_version": short,
        **dict.fromkeys(("python_full_version", "implementation_version"), f"{short}.0" if python == short else python),
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": platform.machine,
    }


def applies(requirement: Requirement, markers: Markers, extras: frozenset[str] = frozenset()) -> bool:
    marker = requirement.marker
    return not marker or any(marker.evaluate(markers | {"extra": name}) for name in {"", *extras})


@dataclass(frozen=True)
class LocalPackage:
    """A project folder, a wheel or a source archive among the team's own files."""

    name: str
    path: Path
    version: str = ""
    extras: tuple[str, ...] = ()
    requires: tuple[str, ...] | None = None
    """As it declares them, or None if only its build backend can tell."""
    declaration: str = ""
    """A hash of the archive, or of the files that decide `requires` if that is None. A lock records it."""
    asks_git: bool = False
    """Its build backend takes the version or the list of files from git."""
    asks_branch: bool = False

    @property
    def requirement(self) -> str:
        return self.name + (f"[{','.join(self.extras)}]" if self.extras else "")


@dataclass(frozen=True)
class Pinned:
    """A package as the team's own lock file has it."""

    source: str
    """The file's name, such as `uv.lock`."""
    version: str = ""
    url: str = ""
    hashes: tuple[str, ...] = ()
    index: str = ""
    is_wanted: bool = True
    """False for what the file holds only because of its own torch or DeepSpeed."""
    is_tied: bool = False
    """The project calls its index explicit, so that it serves only the packages that are tied to it."""


@dataclass(frozen=True)
class Extension:
    """A package that is compiled against the image's torch."""

    name: str
    requirement: str
    local: LocalPackage | None = None
    imports: tuple[str, ...] = ()
    """Empty means its top-level modules."""
    env: Mapping[str, str] = field(default_factory=dict)
    device_code: bool = True
    """On a GPU target, it must hold code for the cards."""


@dataclass(frozen=True)
class UserCheck:
    name: str
    command: tuple[str, ...]
    device: bool = False
    timeout: int = 120
