"""Names that say which process owns a container or a temporary file, so that a later run can remove orphans."""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from pathlib import Path

PREFIX = "opbake-"
NAME = re.compile(rf"{PREFIX}(?P<place>[0-9a-f]{{8}})-(?P<pid>\d{{1,7}})-(?P<until>\d{{1,12}})-[0-9a-f]{{6}}")
# The machines that share a remote engine may disagree about the time.
_SLACK_SECONDS = 24 * 3600
BUILD_SECONDS = 7 * 24 * 3600


@functools.cache
def _place() -> str:
    """Identify this machine, boot and namespace, outside which a process id means nothing."""
    marks = [socket.gethostname()]
    with contextlib.suppress(OSError):
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return hashlib.sha256("".join(marks).encode()).hexdigest()[:8]


def new_name(seconds: float) -> str:
    """Name something that this process will use for at most that long."""
    return f"{PREFIX}{_place()}-{os.getpid()}-{int(time.time() + seconds)}-{uuid.uuid4().hex[:6]}"


def is_abandoned(name: str) -> bool:
    lease = NAME.fullmatch(name)
    if not lease:
        return False
    expired = time.time() > int(lease["until"]) + _SLACK_SECONDS
    return expired or (lease["place"] == _place() and not _exists(int(lease["pid"])))


def remove_abandoned_files() -> None:
    """Remove the temporary files and folders whose prefix is an abandoned name and a dot."""
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*.*"):
        with contextlib.suppress(OSError):
            if not is_abandoned(path.name.partition(".")[0]) or path.lstat().st_uid != os.geteuid():
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
