"""Axes and exclusions: from entries to the combinations that get built."""

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opbake.matrix.keys import AXES, Exclusion
from opbake.matrix.resolve import TargetFactory
from opbake.matrix.sections import Section
from opbake.model.problems import Problems
from opbake.model.target import DeepSpeed, Target
from opbake.model.versions import full_version

MAX_TARGETS = 10_000

_ANY = "*"
_UNKNOWN = {"deepspeed": DeepSpeed(), "torch": "", "python": ""}
"""Stands for a missing or refused value, so that the entry's other mistakes are still found."""


def expand(defaults: Section, entries: list[Section], folder: Path, problems: Problems) -> tuple[Target, ...]:
    targets: dict[str, Target] = {}
    planned, inherited = 0, _Exclusions(defaults.entry.exclude)
    for own in entries:
        section = own.over(defaults)
        axes = {key: list(dict.fromkeys(getattr(section.entry, key))) or [_UNKNOWN[key]] for key in AXES}
        planned += math.prod(map(len, axes.values()))
        if planned > MAX_TARGETS:
            message = f"The matrix expands past the limit of {MAX_TARGETS:,} targets."
            problems.stop(section.line, message, "Shorten its axes, or split the file.")
        factory = TargetFactory(section, own, folder, problems)
        for combination in _combinations(section, own, axes, inherited, problems):
            target = factory.target(_id(section, combination), **combination)
            # Ids name folders too, and some file systems ignore case.
            if target and targets.setdefault(target.id.lower(), target) is not target:
                problems.add(section.line, f"Two targets have the id {target.id}.", "Rename one.")
    return tuple(targets.values())


class _Exclusions:
    """Each exclusion is one bit, so that a combination is tested against all of them at once."""

    def __init__(self, exclusions: Sequence[Exclusion]) -> None:
        self._naming: defaultdict[tuple[str, str], int] = defaultdict(int)
        for number, exclusion in enumerate(exclusions):
            for key in AXES:
                for value in [full_version(str(typed)) for typed in getattr(exclusion, key)] or [_ANY]:
                    self._naming[key, value] |= 1 << number

    def matching(self, combination: dict[str, Any]) -> int:
        by_axis = (self._naming[key, _ANY] | self._naming[key, full_version(str(combination[key]))] for key in AXES)
        return functools.reduce(operator.and_, by_axis)


def _combinations(
    section: Section, own: Section, axes: dict[str, list[Any]], inherited: _Exclusions, problems: Problems
) -> list[dict[str, Any]]:
    every = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    exclusions = _Exclusions(own.entry.exclude) if "exclude" in own.typed else inherited
    matches = list(map(exclusions.matching, every))
    used = functools.reduce(operator.or_, matches)
    # An inherited exclusion may be meant for other targets.
    for number, typed in enumerate(own.items("exclude")):
        if not section.broken & AXES.keys() and not used >> number & 1:
            hint = "Use values that the target lists, or remove it."
            problems.add(typed.line, f"This exclusion matches nothing in {section.name}.", hint)
    kept = [combination for combination, match in zip(every, matches, strict=True) if not match]
    if not kept:
        message = f"exclude: drops every combination of {section.name}."
        problems.add(section.line_of("exclude"), message, "Narrow it, or remove the target.")
    return kept


def _id(section: Section, combination: dict[str, Any]) -> str:
    listed = [key for key in AXES if key in section.typed and isinstance(section.typed[key].value, list)]
    return "-".join([section.name, *(f"{AXES[key]}{combination[key]!s:.12}" for key in listed)])
