"""What the pipeline needs from whoever shows its progress and writes its reports."""

from contextlib import AbstractContextManager
from typing import Protocol

from opbake.pipeline.result import BuildResult


class Progress(Protocol):
    @property
    def elapsed(self) -> float: ...

    def stage(self, name: str) -> None: ...

    def note(self, text: str) -> None: ...

    def transfer(self, done: int, total: int) -> None:
        """Show how many bytes the current stage has pulled or pushed."""

    def paused(self) -> AbstractContextManager[None]:
        """Free the terminal for a question."""


class Reporter(Protocol):
    def progress(self, subject: str) -> AbstractContextManager[Progress]: ...

    def save(self, result: BuildResult) -> None:
        """Write the result's files into its folder."""
