"""Axes and exclusions: from entries to the combinations that get built."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opbake.matrix.keys import AXES, Exclusion
from opbake.matrix.resolve import TargetFactory
from opbake.matrix.sections import Section
from opbake.model.platforms import DEFAULT_PLATFORM, PLATFORMS
from opbake.model.problems import Problems
from opbake.model.target import DeepSpeed, Target
from opbake.model.versions import full_version

MAX_TARGETS = 10_000

_ANY = "*"
_UNKNOWN = {"deepspeed": DeepSpeed(), "torch": "", "python": ""}
"""Stands for a missing or refused value, so that the entry's other mistakes are still found."""


def expand(defaults: Section, entries: list[Section], folder: Path, problems: Problems) -> tuple[Target, ...]:
    targets: dict[str, Target] = {}
    planned = 0
    for own in entries:
        section = own.over(defaults)
        axes = {key: list(dict.fromkeys(getattr(section.entry, key))) or [_UNKNOWN[key]] for key in AXES}
        axes["platform"] = [known for known in PLATFORMS if known in section.entry.platform] or [DEFAULT_PLATFORM]
        planned += math.prod(map(len, axes.values()))
        if planned > MAX_TARGETS:
            message = f"The matrix expands past the limit of {MAX_TARGETS:,} targets."
            problems.stop(section.line, message, "Shorten its axes, or split the file.")
        factory = TargetFactory(section, own, defaults, folder, problems)
        for target in _targets(factory, section, _combinations(section, own, axes, problems)):
            # Ids name folders too, and some file systems ignore case.
            if targets.setdefault(target.id.lower(), target) is not target:
                problems.add(section.line, f"Two targets have the id {target.id}.", "Rename one.")
    return tuple(targets.values())


def _targets(factory: TargetFactory, section: Section, combinations: list[dict[str, Any]]) -> Iterator[Target]:
    """Make each combination's target. Those that differ only in their platform get one release tag."""
    is_listed = len(section.entry.platform) > 1 or _is_list(section, "platform")
    for tag, group in itertools.groupby(combinations, lambda combination: _id(section, combination)):
        siblings = list(group)
        listed = tuple(combination["platform"] for combination in siblings) if is_listed else ()
        for combination in siblings:
            suffix = combination["platform"].id_suffix if is_listed else ""
            target = factory.target(tag + suffix, listed, **combination)
            if target:
                yield target


def _is_list(section: Section, key: str) -> bool:
    return key in section.typed and isinstance(section.typed[key].value, list)


def _excluded_by(exclusion: Exclusion, axes: dict[str, list[Any]]) -> set[tuple[Any, ...]]:
    matching = []
    for key, values in axes.items():
        named = {full_version(str(typed)) for typed in getattr(exclusion, key)}
        matching.append([value for value in values if not named or full_version(str(value)) in named])
    return set(itertools.product(*matching))


def _combinations(
    section: Section, own: Section, axes: dict[str, list[Any]], problems: Problems
) -> list[dict[str, Any]]:
    excluded: set[tuple[Any, ...]] = set()
    for exclusion, typed in zip(section.entry.exclude, section.items("exclude"), strict=True):
        matches = _excluded_by(exclusion, axes)
        excluded |= matches
        # An inherited exclusion may be meant for other targets.
        if not matches and "exclude" in own.typed and not section.broken & axes.keys():
            hint = "Use values that the target lists, or remove it."
            problems.add(typed.line, f"This exclusion matches nothing in {section.name}.", hint)
    every = itertools.product(*axes.values())
    kept = [dict(zip(axes, values, strict=True)) for values in every if values not in excluded]
    if not kept:
        message = f"exclude: drops every combination of {section.name}."
        problems.add(section.line_of("exclude"), message, "Narrow it, or remove the target.")
    return kept


def _id(section: Section, combination: dict[str, Any]) -> str:
    listed = [key for key in AXES if _is_list(section, key)]
    return "-".join([section.name, *(f"{AXES[key]}{combination[key]!s:.12}" for key in listed)])
