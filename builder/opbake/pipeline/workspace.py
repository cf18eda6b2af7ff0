"""One build at a time in each `dist/<id>/`."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

CONTEXT_PREFIX = "context-"


@contextlib.contextmanager
def claimed(folder: Path, on_wait: Callable[[str], None]) -> Iterator[None]:
    """The kernel drops the claim of a build that is killed, and the next one clears up after it."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems cannot lock a folder. A context there may be another build's, and stays.
        with contextlib.suppress(OSError):
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait(f"waiting for the other build in {folder}")
                fcntl.flock(handle, fcntl.LOCK_EX)
            for leftover in folder.glob(f"{CONTEXT_PREFIX}*"):
                shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        os.close(handle)
