"""What is going on now: a live line on a terminal, plain lines anywhere else."""

import contextlib
import os
import time
from collections.abc import Iterator

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from opbake.cli.output.terminal import plain_console
from opbake.host.logs import logger


def clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


class Progress:
    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._stage = "starting"
        self._started = time.monotonic()
        self._spinner = Spinner("dots")
        self._console = plain_console(stderr=True)
        self._is_live = self._console.is_interactive and not os.environ.get("CI") and not logger.handlers
        self._live = Live(console=self._console, get_renderable=self._spinning, transient=True)

    def __enter__(self) -> "Progress":
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def stage(self, name: str) -> None:
        self._stage = name
        if not self._is_live:
            self.note(name)

    def note(self, text: str) -> None:
        self._console.print(self._line(text))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Free the terminal for a question."""
        self.__exit__()
        yield
        self.__enter__()

    def _line(self, text: str) -> Text:
        return Text.assemble((self._subject, "bold"), (f" {clock(self.elapsed)} ", "dim"), text)

    def _spinning(self) -> Spinner:
        self._spinner.update(text=self._line(self._stage))
        return self._spinner
