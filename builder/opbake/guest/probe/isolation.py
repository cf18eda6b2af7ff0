"""Running each question in its own process, so that a crash or a hang is only that question's answer."""

from __future__ import annotations

import json
import os
import signal
import sys
import tempfile
import traceback
from typing import Any, Callable

FACT_MARK = "[opbake:fact] "


class CannotRun(Exception):
    """The question does not apply here. The message says why."""


class Facts:
    """Each fact leaves as soon as it is known, on a descriptor that the probed code does not print to."""

    def __init__(self) -> None:
        self._out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def tell(self, *path_and_value: Any) -> None:
        print("\n" + FACT_MARK + json.dumps(path_and_value), file=self._out, flush=True)


def isolated(question: Callable[[], Any], seconds: int) -> dict[str, Any]:
    """The caller's own time limit waits meanwhile."""
    remaining = signal.alarm(0)
    with tempfile.TemporaryFile("w+") as answer:
        child = os.fork()
        if child == 0:
            try:
                # With no handler, the alarm ends even a process that is stuck in C.
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(seconds)
                json.dump(_answer(question), answer)
                answer.flush()
                sys.stdout.flush()
            finally:
                os._exit(0)
        status = os.waitpid(child, 0)[1]
        signal.alarm(remaining)
        answer.seek(0)
        text = answer.read()
    if not os.WIFSIGNALED(status):
        return json.loads(text) if text else {"status": "crash", "detail": f"exit status {os.WEXITSTATUS(status)}"}
    if os.WTERMSIG(status) == signal.SIGALRM:
        return {"status": "hang", "detail": f"no answer within {seconds} s"}
    return {"status": "crash", "detail": signal.Signals(os.WTERMSIG(status)).name}


def _answer(question: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"status": "ok", "value": question()}
    except CannotRun as reason:
        return {"status": "skip", "detail": str(reason)}
    except BaseException as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        return {"status": "error", "detail": f"{type(error).__name__}: {error}"[:1000], "files": files[-40:]}
