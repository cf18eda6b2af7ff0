"""One build at a time in each `dist/<id>/`."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from opbake.host.outputs import mark_output

CONTEXT_PREFIX = "context-"


@contextlib.contextmanager
def claimed(folder: Path, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Wait for the folder, and hold it. If a build is killed, the kernel drops its claim and the next one clears up."""
    mark_output(folder, "*")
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
