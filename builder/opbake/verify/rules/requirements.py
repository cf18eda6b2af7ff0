"""Which requirements of the installed packages are not met."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from opbake.model.packages import applies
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


def conflicts(installed: Mapping[str, Distribution], asked: Sequence[str], python: str) -> Iterator[Conflict]:
    """An extra's requirements count only where somebody asks for that extra."""
    requires = {name: each.requires.splitlines() for name, each in installed.items()} | {THE_MATRIX: list(asked)}
    pending, seen = [(name, "") for name in requires], set()
    while pending:
        requirer, extra = pending.pop()
        for text in requires[requirer]:
            requirement = _applying(text, python, extra)
            if requirement is None or (requirer, text) in seen:
                continue
            seen.add((requirer, text))
            found = installed.get(name := canonicalize_name(requirement.name))
            if found is None or not _allows(requirement, found.version):
                yield Conflict(requirer, requirement, found)
            if found:
                pending += [(name, each) for each in requirement.extras]


def _applying(text: str, python: str, extra: str) -> Requirement | None:
    """Old packages have metadata that no installer reads any more."""
    with contextlib.suppress(InvalidRequirement, InvalidVersion, UndefinedComparison, UndefinedEnvironmentName):
        if applies(requirement := Requirement(text), python, frozenset([extra])):
            return requirement
    return None


def _allows(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True
