"""One rank, as the watchdog sees it from outside."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable

from .placing import environment, meeting_point
from .soak_request import PHASES, SoakRequest
from .vendor import read_end

_START = (
    "import sys; sys.path[:] = [sys.argv[2]] + [entry for entry in sys.path if entry];"
    f"from {__package__}.rank import main; main()"
)
# Reading torch's libraries from a cold disk is one long step.
_IMPORT_SECONDS = 60
_LONGEST_LOG_LINE = 8 << 10
_LONGEST_MESSAGE = 64 << 10


class _Lines:
    def __init__(self, on_line: Callable[[str], None], longest: int) -> None:
        self.pipe, self.other_end = os.pipe()
        self._on_line, self._longest, self._partial = on_line, longest, b""

    def read(self) -> bool:
        """Pass on the lines that have arrived, and return whether the pipe is still open."""
        chunk = os.read(self.pipe, 64 << 10)
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        if self._partial and (not chunk or len(self._partial) > self._longest):
            lines, self._partial = [*lines, self._partial], b""
        for line in lines:
            self._on_line(line[: self._longest].decode(errors="replace"))
        return bool(chunk)


class RankProcess:
    def __init__(
        self,
        number: int,
        request: SoakRequest,
        scratch: Path,
        on_log: Callable[[str], None],
        on_sample: Callable[..., None],
    ) -> None:
        self.number, self._last_beat = number, time.monotonic()
        self._on_sample, self._meeting_point = on_sample, meeting_point(request)
        self._told: dict[str, Any] = {"step": 0, "phase": PHASES[0]}
        self._seen = ""
        self._stack_file = scratch / f"{number}.stack"
        log = _Lines(lambda line: on_log(f"[rank{number}]: {line}"), _LONGEST_LOG_LINE)
        messages = _Lines(self._hear, _LONGEST_MESSAGE)
        self.readers = {lines.pipe: lines.read for lines in (log, messages)}
        arguments = [sys.path[0], str(messages.other_end), str(self._stack_file), request.to_json()]
        self._process = subprocess.Popen(
            [sys.executable, "-B", "-u", "-c", _START, f"opbake-rank-{number}", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log.other_end,
            stderr=log.other_end,
            pass_fds=[messages.other_end],
            cwd=scratch,
            env=environment(number, request, scratch),
        )
        os.close(log.other_end)
        os.close(messages.other_end)

    def _hear(self, line: str) -> None:
        # A rank that is killed can leave half a line.
        with contextlib.suppress(ValueError):
            message = json.loads(line)
            if "phase" in message:
                self._last_beat = time.monotonic()
            if "sample" in message:
                self._on_sample(**message.pop("sample"), rank=self.number)
            self._seen = message.pop("seen", self._seen)
            self._told.update(message)

    @property
    def silence(self) -> float:
        return time.monotonic() - self._last_beat

    def is_overdue(self, stall: float) -> bool:
        return self.silence > (max(stall, _IMPORT_SECONDS) if self._told["phase"] == PHASES[0] else stall)

    @property
    def is_done(self) -> bool:
        return "calls" in self._told

    @property
    def has_failed(self) -> bool:
        return "error" in self._told or self._process.poll() is not None

    @property
    def is_stopped(self) -> bool:
        return self._scheduler_state() in ("T", "t")

    def _scheduler_state(self) -> str:
        try:
            return Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()[0]
        except (OSError, IndexError):
            return ""

    def state(self) -> dict[str, Any]:
        return {
            **self._told,
            "status": self._process.poll(),
            "stopped": self.is_stopped,
            "in_kernel": self._scheduler_state() == "D",
        }

    def ask_for_stack(self) -> None:
        """Make the rank write its stack. A stopped one does so as soon as it continues, and shows where it stood."""
        self._process.send_signal(signal.SIGUSR1)
        self._process.send_signal(signal.SIGCONT)

    def stack(self) -> str:
        return read_end(self._stack_file)

    def last_seen(self) -> str:
        if not self._seen:
            return "It gave no stack, and had not been sampled yet.\n"
        return f"It gave no stack. Its main thread was last sampled here (most recent call first):\n{self._seen}\n"

    def kill(self) -> None:
        self._process.kill()

    def clean_up(self) -> None:
        # A process that waits inside a hung driver cannot be ended, and must not hold up the report.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        address, port = self._meeting_point
        for buffer in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_{os.getuid()}_{address}_{port}_*"):
            buffer.unlink()
