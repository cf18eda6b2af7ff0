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


class Question:
    """Runs in a child process from the moment it is made. The parent may go on with other work."""

    def __init__(self, question: Callable[[], Any], seconds: int) -> None:
        self._seconds = seconds
        self._file = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._child = os.fork()
        if self._child == 0:
            try:
                # With no handler, the alarm ends even a process that is stuck in C.
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(seconds)
                json.dump(_answer(question), self._file)
                self._file.flush()
                sys.stdout.flush()
            finally:
                os._exit(0)

    def answer(self) -> dict[str, Any]:
        """Wait for the answer. The caller's own time limit is paused meanwhile."""
        remaining = signal.alarm(0)
        status = os.waitpid(self._child, 0)[1]
        signal.alarm(remaining)
        with self._file as file:
            file.seek(0)
            text = file.read()
        if not os.WIFSIGNALED(status):
            return json.loads(text) if text else {"status": "crash", "detail": f"exit status {os.WEXITSTATUS(status)}"}
        if os.WTERMSIG(status) == signal.SIGALRM:
            return {"status": "hang", "detail": f"no answer within {self._seconds} s"}
        return {"status": "crash", "detail": signal.Signals(os.WTERMSIG(status)).name}


def isolated(question: Callable[[], Any], seconds: int) -> dict[str, Any]:
    return Question(question, seconds).answer()


def _describe(error: BaseException) -> str:
    """Name the first cause too, as a lazy import wraps the real error in one of its own."""
    root = error
    while root.__cause__:
        root = root.__cause__
    text = f"{type(root).__name__}: {root}"
    return text if root is error else f"{text} (raised again as {type(error).__name__}: {error})"


def _answer(question: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"status": "ok", "value": question()}
    except CannotRun as reason:
        return {"status": "skip", "detail": str(reason)}
    except BaseException as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        return {"status": "error", "detail": _describe(error)[:1000], "files": files[-40:]}
