"""Child processes that are bounded in time and output, and never outlive the call."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MAX_OUTPUT_BYTES = 512 << 20
_GRACE_SECONDS = 10


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: bytes
    stderr: str
    cut_short: str = ""
    """Why the process was ended, if it was."""

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.cut_short

    @property
    def complaint(self) -> str:
        lines = self.stderr.strip().splitlines()
        return self.cut_short or (lines[-1].strip() if lines else f"exit status {self.status}")


@contextlib.contextmanager
def _owned(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(_GRACE_SECONDS)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def capture(
    command: Sequence[str],
    *,
    stdin: bytes = b"",
    timeout: float = 600,
    max_output: int = MAX_OUTPUT_BYTES,
    env: Mapping[str, str] | None = None,
    on_limit: Callable[[], object] = lambda: None,
) -> Finished:
    """`on_limit` is for a command that is only a client, and needs its real work ended elsewhere."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin)
        given.seek(0)
        deadline, cut_short = time.monotonic() + timeout, ""
        with _owned(command, stdin=given, stdout=out, stderr=err, env=env) as process:
            while not cut_short and not _exited(process):
                if time.monotonic() > deadline:
                    cut_short = f"no answer within {timeout:.0f} s"
                elif sum(os.fstat(file.fileno()).st_size for file in (out, err)) > max_output:
                    cut_short = f"more than {max_output >> 20} MiB of output"
            if cut_short:
                on_limit()
        out.seek(0)
        err.seek(max(0, os.fstat(err.fileno()).st_size - (64 << 10)))
        return Finished(process.returncode, out.read(max_output), err.read().decode(errors="replace"), cut_short)


def _exited(process: subprocess.Popen[bytes]) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.05)
    return process.returncode is not None


def stream(command: Sequence[str], on_line: Callable[[str], None], env: Mapping[str, str] | None = None) -> bool:
    """Hand over each line of output as it comes, and return whether the command succeeded."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with _owned(command, env=env, **options) as process:
        for line in process.stdout or ():
            on_line(line.decode(errors="replace").rstrip("\r\n"))
        return process.wait() == 0
