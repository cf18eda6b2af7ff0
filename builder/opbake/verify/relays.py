"""Sorting srun's mixed output by node. `guest/soak/relay.py` writes it."""

import base64
import binascii
import contextlib
import re
import time

from opbake.guest.soak.soak_request import RELAY_MARK, TIMED_OUT
from opbake.host.process import Finished, LineWatcher, Tail, Watcher

_LINE = re.compile(re.escape(RELAY_MARK.encode()) + rb"(\d{1,4}) (\w+) (\S*)$")
_STDOUT_BYTES = 16 << 20
_STDERR_BYTES = 64 << 10


class _WholeLines(LineWatcher):
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def read(self, line: bytes) -> None:
        self._watcher.write(line + b"\n")


class Relay:
    """One node, and the command that it is running."""

    def __init__(self) -> None:
        self.name = ""
        self.is_ready = self.lacks_image = False
        self.loss = ""
        """What became of the node, once it is lost."""
        self.is_bystander = False
        """It was ended only because another node failed."""
        self.expect(0, None)

    def expect(self, seconds: float, watcher: Watcher | None) -> None:
        """Get ready for the next command."""
        self._seconds, self._ending = seconds, ""
        self._stdout, self._stderr = Tail(_STDOUT_BYTES), Tail(_STDERR_BYTES)
        self._output = self._stdout if watcher is None else _WholeLines(watcher)
        self._has_output = False
        self.heard_at = time.monotonic()

    def hear(self, kind: bytes, data: bytes) -> None:
        # Once a watched command has spoken, it must show by itself that it lives.
        if kind != b"tick" or self._output is self._stdout or not self._has_output:
            self.heard_at = time.monotonic()
        match kind:
            case b"started" | b"absent" if not self.name:
                # It goes into the names of files.
                self.name = re.sub(r"[^\w.-]", "_", data.decode(errors="replace")[:64])
                self.lacks_image = kind == b"absent"
            case b"tick":
                self.is_ready = True
            case b"out":
                self._has_output = True
                self._output.write(data)
            case b"err":
                self._stderr.write(data)
            case b"exit":
                self._ending = data.decode(errors="replace")

    def lose(self, how: str) -> None:
        self.loss = self.loss or how

    @property
    def is_over(self) -> bool:
        return bool(self._ending or self.loss)

    def result(self) -> Finished:
        status = int(self._ending) if re.fullmatch(r"-?\d{1,3}", self._ending, re.ASCII) else 1
        stop_reason = f"{self.name} {self.loss}" if self.loss else ""
        if self._ending == TIMED_OUT:
            stop_reason = f"no answer within {self._seconds:.0f} s"
        return Finished(status, bytes(self._stdout.kept), self._stderr.kept.decode(errors="replace"), stop_reason)


class Relays(LineWatcher):
    def __init__(self, count: int) -> None:
        self.all = [Relay() for _ in range(count)]

    def read(self, line: bytes) -> None:
        # A task prolog, or an image's start-up script, may print too.
        found = _LINE.search(line)
        if found and int(found[1]) < len(self.all):
            with contextlib.suppress(binascii.Error):
                self.all[int(found[1])].hear(found[2], base64.b64decode(found[3]))
