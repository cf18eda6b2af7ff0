"""The changes in the order in which they are tried, with those that can only move together as one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from opbake.bisect.layering import is_below_packages
from opbake.bisect.mixing import Mixer, Names


@dataclass(frozen=True)
class Step:
    names: Names
    """The choices that need each other."""
    needs: Names
    """The changes that must be made first, but can be made without these."""


def ordered_steps(mixer: Mixer, on_stage: Callable[[str], None]) -> list[Step]:
    """List each step after those that it needs. Changes to the large layers come first, so that trials share them."""
    choices = mixer.choices()
    groups: dict[Names, Names] = {}
    for number, names in enumerate(choices, 1):
        on_stage(f"finding what moves with {min(names)} ({number} of {len(choices)})")
        reach = names | mixer.resolved(names)
        groups[reach] = groups.get(reach, frozenset()) | names
    early = _joined(reach for reach, names in groups.items() if any(is_below_packages(mixer, name) for name in names))
    leaders = _joined(choices)
    ordered = sorted(groups, key=lambda reach: (not groups[reach] <= early, len(reach & leaders)))
    return [Step(groups[reach], (reach & leaders) - groups[reach]) for reach in ordered]


def _joined(sets: Iterable[Names]) -> Names:
    return frozenset().union(*sets)
