"""What is going on now: a live line on a terminal, plain lines anywhere else."""

import contextlib
import os
import time
from collections.abc import Iterator

from rich.filesize import decimal
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from opbake.cli.output.terminal import plain_console
from opbake.host.engines import Engine, Image
from opbake.host.engines.emulation import require_platform
from opbake.host.engines.pulling import ensure_image, name_to_pull
from opbake.host.logs import logger
from opbake.model.choices import Pull
from opbake.model.durations import clock
from opbake.model.platforms import find_platform, known_platform

_SECONDS_BETWEEN_LINES = 15
# An estimate from less time than this would jump around.
_SECONDS_BEFORE_ESTIMATE = 3


class _Transfer:
    """Estimates the time left from the average speed so far."""

    def __init__(self, done: int, now: float) -> None:
        self._started, self._done_at_start = now, done
        self.done, self.text, self.printed_at = done, "", now

    def update(self, done: int, total: int, now: float) -> None:
        seconds, moved = now - self._started, done - self._done_at_start
        self.done, self.text = done, f"{decimal(done)} of {decimal(total)}"
        if seconds >= _SECONDS_BEFORE_ESTIMATE and moved > 0 and done < total:
            self.text += f", about {clock((total - done) * seconds / moved)} left"


class _Compile:
    """Estimates the time left from the files so far, apart from those that came from the cache."""

    def __init__(self, stage: str, done: int, now: float) -> None:
        self._changed_at, self._seconds, self._slow_files = now, 0.0, 0
        self.stage, self.done, self._total, self.printed_at = stage, done, done, now

    def update(self, done: int, total: int, now: float) -> None:
        seconds = now - self._changed_at
        # Once one file has been slow, a quick one is more likely another compiler's than the cache's.
        if self._slow_files or seconds >= _SECONDS_BEFORE_ESTIMATE:
            self._seconds += seconds
            self._slow_files += done - self.done
        self.done, self._total, self._changed_at = done, total, now

    def text(self, now: float) -> str:
        left = self._total - self.done
        count = f"{self.stage}: {self.done} of {self._total} files done, {left} left"
        if not self._slow_files:
            return count
        seconds = left * self._seconds / self._slow_files - (now - self._changed_at)
        return f"{count}, about {clock(seconds)} more" if seconds > 0 else f"{count}, taking longer than the others"


class Progress:
    def __init__(self, subject: str, *, may_be_live: bool = True) -> None:
        self._subject = subject
        self._stage = "starting"
        self._transfer: _Transfer | None = None
        self._compile: _Compile | None = None
        self._started = time.monotonic()
        self._spinner = Spinner("dots")
        self._console = plain_console(stderr=True)
        is_watched = self._console.is_interactive and not os.environ.get("CI")
        self._is_live = may_be_live and is_watched and not logger.handlers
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
        self._stage, self._transfer = name, None
        if not self._is_live:
            self.note(name)

    def transfer(self, done: int, total: int) -> None:
        now = time.monotonic()
        # The count goes back when the engine tries again, or starts on another image.
        if self._transfer is None or done < self._transfer.done:
            self._transfer = _Transfer(done, now)
        self._transfer.update(done, total, now)
        self._print_now_and_then(self._transfer, now)

    def compiled(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done == total:
            self._compile = None
            return
        if self._compile is None or stage != self._compile.stage or done < self._compile.done:
            self._compile = _Compile(stage, done, now)
        self._compile.update(done, total, now)
        self._print_now_and_then(self._compile, now)

    def _print_now_and_then(self, work: _Transfer | _Compile, now: float) -> None:
        if not self._is_live and now - work.printed_at >= _SECONDS_BETWEEN_LINES:
            work.printed_at = now
            self.note(self._status)

    @property
    def _status(self) -> str:
        transfer, compiling = self._transfer, self._compile
        if transfer:
            return f"{self._stage}: {transfer.text}"
        return compiling.text(time.monotonic()) if compiling else self._stage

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
        self._spinner.update(text=self._line(self._status))
        return self._spinner


def runnable_image(name: str, engine: Engine, pull: Pull, typed_platform: str | None) -> Image:
    """Get an image, with progress shown, and stop if the engine cannot run it."""
    platform = find_platform(typed_platform) if typed_platform else None
    if platform:
        require_platform(engine, platform)
    with Progress(name) as progress:
        image = ensure_image(name_to_pull(name, engine, pull, platform), engine, pull, progress.transfer, platform)
    own_platform = known_platform(image.architecture)
    if own_platform and not platform:
        require_platform(engine, own_platform)
    return image
