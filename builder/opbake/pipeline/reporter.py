"""What the pipeline needs from whoever shows its progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Progress(Protocol):
    @property
    def elapsed(self) -> float: ...

    def stage(self, name: str) -> None: ...

    def note(self, text: str) -> None: ...

    def transfer(self, done: int, total: int) -> None:
        """Show how many bytes the current stage has pulled or pushed."""

    def compiled(self, stage: str, done: int, total: int) -> None:
        """Show how many files a stage has compiled. Other stages may start and end meanwhile."""

    def paused(self) -> AbstractContextManager[None]:
        """Free the terminal for a question."""


StartProgress = Callable[[str], AbstractContextManager[Progress]]
"""Starts to show the progress of the target with this id."""
