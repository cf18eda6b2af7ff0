"""Runs the host's commands on one node, so that a whole soak is one Slurm job that queues once.

srun gives the same stdin to every node, and mixes their output. It keeps only short lines whole.
"""

from __future__ import annotations

import base64
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from typing import IO

from .soak_request import NODE_VARIABLE, RELAY_MARK, TIMED_OUT, Order

# As base64 with its heading, this stays under srun's 1,024 bytes.
_PIECE_BYTES = 690
_LEAVING_SECONDS = 4


def _tell(kind: str, data: bytes = b"") -> None:
    line = f"{RELAY_MARK}{os.environ[NODE_VARIABLE]} {kind} {base64.b64encode(data).decode()}\n"
    os.write(1, line.encode())


def _tick() -> None:
    while True:
        _tell("tick")
        time.sleep(1)


def _pass_on(kind: str, pipe: IO[bytes]) -> None:
    with pipe:
        for piece in iter(lambda: pipe.read(_PIECE_BYTES), b""):
            _tell(kind, piece)


class _Command:
    def __init__(self, order: Order) -> None:
        # The shell reports a missing folder or program as any other failure.
        command = ["/bin/sh", "-c", 'cd "$0" && exec "$@"', order.folder, *order.command]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        threading.Thread(target=self._follow, args=(order.seconds,), daemon=True).start()

    def _follow(self, seconds: float) -> None:
        pipes = (("out", self._process.stdout), ("err", self._process.stderr))
        readers = [threading.Thread(target=_pass_on, args=pipe, daemon=True) for pipe in pipes]
        for reader in readers:
            reader.start()
        ending = self._end_within(seconds)
        for reader in readers:
            reader.join(_LEAVING_SECONDS)
        _tell("exit", ending.encode())

    def _end_within(self, seconds: float) -> str:
        try:
            return str(self._process.wait(seconds))
        except subprocess.TimeoutExpired:
            return TIMED_OUT
        finally:
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def feed(self, order: Order) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(base64.b64decode(order.stdin))
        if order.is_last:
            self._process.stdin.close()

    def end(self) -> None:
        if self._process.poll() is None:
            self._signal(signal.SIGTERM)
            self._end_within(_LEAVING_SECONDS)


def main(_: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.environ[NODE_VARIABLE] = sys.argv[1]
    threading.Thread(target=_tick, daemon=True).start()
    command = None
    try:
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                break
            order = Order.from_json(line)
            if order.command:
                command = _Command(order)
            assert command
            command.feed(order)
    finally:
        if command:
            command.end()
