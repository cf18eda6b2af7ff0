"""Which requirements of the installed packages are not met."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from opbake.guest.protocol import VENDOR_TRITON
from opbake.model.packages import Markers, applies
from opbake.verify.facts import Distribution

THE_MATRIX = "the matrix"


class Conflict(NamedTuple):
    requirer: str
    requirement: Requirement
    found: Distribution | None

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    def __str__(self) -> str:
        state = f"the image has {self.found.version}" if self.found else "it is not installed"
        return f"{self.requirer} requires {self.requirement.name}{self.requirement.specifier}, and {state}"


def conflicts(installed: Mapping[str, Distribution], asked: Sequence[str], markers: Markers) -> Iterator[Conflict]:
    """Find the unmet requirements. An extra's count only where somebody asks for that extra."""
    requires = {name: package.requires.splitlines() for name, package in installed.items()}
    requires[THE_MATRIX] = list(asked)
    pending, seen = [(name, "") for name in requires], set()
    while pending:
        requirer, extra = pending.pop()
        for text in requires[requirer]:
            requirement = _applying(text, markers, extra)
            if requirement is None or (requirer, text) in seen:
                continue
            seen.add((requirer, text))
            name: str = canonicalize_name(requirement.name)
            if name == "triton" and name not in installed:
                name = vendor_triton(installed) or name
            found = installed.get(name)
            if found is None or not _allows(requirement, found.version):
                yield Conflict(requirer, requirement, found)
            if found:
                pending += [(name, wanted) for wanted in requirement.extras]


def vendor_triton(installed: Mapping[str, Distribution]) -> str | None:
    """Name the vendor's own build of Triton, which meets a requirement for `triton`."""
    return next((name for name in installed if re.fullmatch(VENDOR_TRITON, name)), None)


def _applying(text: str, markers: Markers, extra: str) -> Requirement | None:
    """Parse a requirement, if it applies. Old packages have metadata that no installer reads any more."""
    with contextlib.suppress(InvalidRequirement, InvalidVersion, UndefinedComparison, UndefinedEnvironmentName):
        requirement = Requirement(text)
        if applies(requirement, markers, frozenset([extra])):
            return requirement
    return None


def _allows(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True
