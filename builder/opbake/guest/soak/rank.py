"""The life of one rank's process."""

from __future__ import annotations

import ctypes
import faulthandler
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

from .heartbeat import Heartbeat, NotFinite
from .soak_request import SoakRequest

_PR_SET_PDEATHSIG = 1


def main() -> None:
    pipe, stack_file, request = int(sys.argv[-3]), Path(sys.argv[-2]), SoakRequest.from_json(sys.argv[-1])
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # Writing the core of a process that maps a card can take minutes, during which it seems only to stall.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with stack_file.open("w") as stack:
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGUSR1, stack)
        heartbeat = Heartbeat(pipe)
        try:
            with heartbeat.beating_on_imports():
                from .step_loop import train

                train(request, heartbeat)
        except Exception as error:
            # The time of day, which is the only clock that nodes share.
            failure = {"failed_at": time.time(), "error": f"{type(error).__name__}: {error}"[:1000]}
            if isinstance(error, NotFinite):
                failure.update(error=str(error), not_finite=True, own_fault=error.own_fault)
            for file in (sys.stderr, stack):
                print(traceback.format_exc(), end="", file=file, flush=True)
            heartbeat.tell(**failure)
        # Leaving would break the peers' connections, and their errors would hide where they stood.
        while True:
            time.sleep(60)
