"""How a rank tells the watchdog where it is."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
import traceback
from typing import Any, Iterator

from .soak_request import PHASES


class NotFinite(Exception):
    def __init__(self, message: str, own_fault: bool) -> None:
        super().__init__(message)
        self.own_fault = own_fault


class Heartbeat:
    """Only the main thread beats, so that a rank whose other threads live on still counts as stalled."""

    def __init__(self, pipe: int) -> None:
        self._pipe, self._lock = os.fdopen(pipe, "w"), threading.Lock()
        self._step, self._phase = 0, PHASES[0]
        self._imported: set[str] = set()
        threading.Thread(target=self._sample, name="opbake-sampler", daemon=True).start()

    def tell(self, **fields: Any) -> None:
        with self._lock:
            print(json.dumps(fields), file=self._pipe, flush=True)

    def beat(self, step: int, phase: str) -> None:
        self._step, self._phase = step, phase
        self.tell(step=step, phase=phase)

    @contextlib.contextmanager
    def beating_on_imports(self) -> Iterator[None]:
        """Count each import as progress, since importing torch can take longer than the stall limit."""
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._imported and threading.current_thread() is threading.main_thread():
            self._imported.add(name)
            self.beat(self._step, self._phase)

    def _sample(self) -> None:
        """Send the stack every second, as a rank that is killed, or stuck in a driver, cannot be asked later."""
        while True:
            self.tell(seen=_main_stack(), collectives=_collectives_started() if self._step else None)
            time.sleep(1)


def _main_stack() -> str:
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    lines = [f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}' for frame, line in frames]
    return "\n".join(lines[:100])


def _collectives_started() -> int | None:
    """Count the collectives begun. Of ranks that stall together, the others wait for the one with the fewest."""
    try:
        groups = list(sys.modules["torch.distributed.distributed_c10d"]._world.pg_map)
        return sum(group._get_sequence_number_for_group() for group in groups)
    except Exception:
        # These names are private, and not every backend counts.
        return None
