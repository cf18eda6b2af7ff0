"""The search itself, which knows nothing of packages or images."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Step = TypeVar("Step")
Trial = TypeVar("Trial")


@dataclass(frozen=True)
class Search(Generic[Step, Trial]):
    trial_of: Callable[[Sequence[Step]], Trial]
    """Gives the trial that has these steps, and those that they need."""
    breaks: Callable[[Trial], bool]
    """Remembers its answers."""
    confirm: Callable[[Trial], None]
    """Runs a trial that broke once more, and raises if it does not break again."""

    def smallest(self, steps: Sequence[Step]) -> list[Step]:
        """Return steps that break together, and of which none can be left out.

        All steps together must break, and no step at all must pass. A step comes after those that it needs.
        """
        found: list[Step] = []
        while True:
            position = self._first_breaking(found, steps)
            boundary = self.trial_of([*found, *steps[: position + 1]])
            found, steps = [steps[position], *found], steps[:position]
            alone = self.trial_of(found)
            if alone != boundary and self.breaks(alone):
                return self._without_needless(found)
            # One failure is no answer, and no ground for the many builds that a search for a partner takes.
            self.confirm(boundary)
            if alone == boundary:
                return self._without_needless(found)

    def _first_breaking(self, found: list[Step], steps: Sequence[Step]) -> int:
        """Return the position of the step at which it breaks, when the steps are added to `found` in order."""

        def breaks_up_to(position: int) -> bool:
            return self.breaks(self.trial_of([*found, *steps[: position + 1]]))

        return bisect_left(range(len(steps) - 1), True, key=breaks_up_to)

    def _without_needless(self, found: list[Step]) -> list[Step]:
        """Drop the steps that were only taken because they end another failure, which hid this one."""
        for step in found:
            others = [other for other in found if other != step]
            if self.breaks(self.trial_of(others)):
                return self._without_needless(others)
        return found
