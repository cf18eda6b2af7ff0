"""Starts the ranks, notices the first trouble, saves what can be saved and ends them. The host says who failed."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import sys
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any

from . import vendor
from .placing import own_ranks, this_node
from .rank_process import RankProcess
from .soak_request import EVENT_MARK, SoakRequest

# When a rank is killed, its peers can report the broken connection before its own end is known.
_SETTLE_SECONDS = 1
_STACK_SECONDS = 1.5
_LOG_HEAD_BYTES = 16 << 20
_LOG_TAIL_LINES = 2000
_PULSES_PER_STACK = 3


def tell(kind: str, **fields: Any) -> None:
    print(EVENT_MARK + json.dumps({"kind": kind, **fields}), flush=True)


class _Log:
    """Of a log that has no end, the start and the last lines are kept."""

    def __init__(self, nodes: int) -> None:
        self._room = _LOG_HEAD_BYTES // nodes
        self._tail: deque[str] = deque(maxlen=_LOG_TAIL_LINES)

    def write(self, line: str) -> None:
        self._room -= len(line) + 1
        if self._room > 0:
            tell("log", text=line)
        else:
            self._tail.append(line)

    def close(self) -> None:
        if self._tail:
            for line in ("[watchdog] The log is too long, so only its last lines follow.", *self._tail):
                tell("log", text=line)


class Watchdog:
    def __init__(self, request: SoakRequest, scratch: Path) -> None:
        self.request, self.scratch = request, scratch
        self.ranks: list[RankProcess] = []
        self.log = _Log(request.world_size // request.ranks)
        self.selector = selectors.DefaultSelector()
        self.selector.register(sys.stdin, selectors.EVENT_READ, self.hear_host)
        self.last_tick = 0.0
        self.node = this_node(request)
        self.order = "running"
        self.pulses = 0

    def run(self) -> None:
        try:
            for number in own_ranks(self.request):
                self.ranks.append(
                    RankProcess(number, self.request, self.scratch, self.log.write, partial(tell, "sample"))
                )
                for pipe, read in self.ranks[-1].readers.items():
                    self.selector.register(pipe, selectors.EVENT_READ, read)
            trouble = self.watch()
            # Asking for stacks wakes a stopped rank, so the states come first.
            tell("outcome", node=self.node, trouble=trouble, ranks=[rank.state() for rank in self.ranks])
            if trouble:
                self.save_evidence()
            self.log.close()
        finally:
            for rank in self.ranks:
                rank.kill()
            for rank in self.ranks:
                rank.clean_up()

    def watch(self) -> str:
        """Wait for the run's end, and return its trouble, if it has any."""
        ending = "running"
        while ending == "running":
            self.listen(0.2)
            # A node sees only its own ranks, so there the host says when the run is over.
            ending = self.order if self.request.meeting else self.standing()
        if ending == "failure":
            self.listen(_SETTLE_SECONDS)
            return ending
        return "" if ending == "done" else "stall"

    def standing(self) -> str:
        stall = self.request.stall_seconds
        if any(rank.has_failed for rank in self.ranks):
            return "failure"
        if all(rank.is_done for rank in self.ranks):
            return "done"
        # A rank may rightly wait long for a slow one, but not when it has been stopped.
        if any(rank.silence > stall and rank.is_stopped for rank in self.ranks):
            return "stopped"
        return "overdue" if all(rank.is_overdue(stall) for rank in self.ranks) else "running"

    def hear_host(self) -> bool:
        said = os.read(0, 4096).decode()
        if not said:
            sys.exit("opbake has gone, so the soak ends.")
        self.order = said.partition("\n")[0] or self.order
        return True

    def listen(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for key, _ in self.selector.select(deadline - time.monotonic()):
                if not key.data():
                    self.selector.unregister(key.fileobj)
        if time.monotonic() - self.last_tick >= 1:
            self.last_tick = time.monotonic()
            self.tick()

    def tick(self) -> None:
        if not self.request.meeting:
            tell("tick")
            return
        # If this node is lost, what it has sent is all that is known of its ranks.
        stacks = [] if self.pulses % _PULSES_PER_STACK else [rank.last_seen() for rank in self.ranks]
        self.pulses += 1
        states = [rank.state() for rank in self.ranks]
        tell("pulse", node=self.node, standing=self.standing(), ranks=states, stacks=stacks)

    def save_evidence(self) -> None:
        last_seen = [rank.last_seen() for rank in self.ranks]
        for rank in self.ranks:
            rank.ask_for_stack()
        monitors = vendor.Monitors(self.request.device.monitors, self.scratch)
        self.listen(_STACK_SECONDS)
        for rank, fallback in zip(self.ranks, last_seen):
            tell("stack", rank=rank.number, text=rank.stack() or fallback)
        for name in self.request.device.log_files:
            tell("vendor", node=self.node, name=name, text=vendor.read_logs(self.scratch, name))
        for name, text in monitors.outputs().items():
            tell("vendor", node=self.node, name=name, text=text)


def main(request: SoakRequest) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The soak was told to end."))
    # The ranks inherit this, so that asking for the stack of one that has only just started does not end it.
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    # Offload to NVMe needs a real file system, which /tmp often is not.
    parent = "/var/tmp" if os.access("/var/tmp", os.W_OK) else None
    with contextlib.suppress(BrokenPipeError), tempfile.TemporaryDirectory(".opbake-soak", dir=parent) as scratch:
        Watchdog(request, Path(scratch)).run()
