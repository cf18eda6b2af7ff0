"""Running child processes with limits on time and output. None keeps running after the call, or after opbake."""

import contextlib
import io
import math
import os
import re
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE, STDOUT, Popen, TimeoutExpired

from opbake.host.logs import logged, logger
from opbake.host.pipes import Pipes, Write
from opbake.host.threads import check_cancelled, uncancellable

MAX_OUTPUT_BYTES = 512 << 20
MAX_LINE_BYTES = 4 << 20
_KEPT_ERROR_BYTES = 64 << 10
_GRACE_SECONDS = 10
# Docker follows its reason with this.
_SEE_HELP = re.compile(r"(Run|See) '.* --help'")
# Podman holds its store's lock for minutes while any build commits a large layer.
STORE_LOCK_SECONDS = 300
# A process that is killed outright cleans nothing up, but the kernel closes its pipes. This waits for that.
_KEEPER = """
read -r group || exit
read -r released && exit
kill -s TERM -- "-$group"; "$@"; sleep 2
kill -s KILL -- "-$group"; "$@"
"""


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: bytes
    stderr: str
    stop_reason: str = ""
    """Why the process was ended, if it was."""
    output_bytes: int = 0
    """How much it printed, whether or not that was kept."""

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.stop_reason

    @property
    def error_line(self) -> str:
        lines = [line for line in self.stderr.splitlines() if line.strip() and not _SEE_HELP.match(line)]
        last = lines[-1].strip() if lines else f"exit status {self.status}"
        return self.stop_reason or last


class Watcher:
    """Takes a process's output as it comes, and may ask for the process to be stopped."""

    keeps_stdin_open = False
    """If so, end of file tells the process that opbake has gone."""

    def write(self, chunk: bytes) -> None:
        raise NotImplementedError

    def why_stop(self) -> str:
        """Return an empty string while the process may go on."""
        return ""


class LineWatcher(Watcher):
    """Passes each line to `read`. A line that has no end arrives in parts."""

    keeps_stdin_open = True
    has_spoken = False
    _partial = b""

    def read(self, line: bytes) -> None:
        raise NotImplementedError

    def write(self, chunk: bytes) -> None:
        self.has_spoken |= bool(chunk)
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        if len(self._partial) > MAX_LINE_BYTES:
            lines.append(self._partial)
            self._partial = b""
        for line in lines:
            self.read(line)


class Tail(Watcher):
    """Keeps the last `size` bytes of an output of any length."""

    def __init__(self, size: int) -> None:
        self._size, self.kept = size, bytearray()

    def write(self, chunk: bytes) -> None:
        self.kept += chunk
        del self.kept[: -self._size]


class TextLines(LineWatcher):
    """Logs each line, and passes it on as text. Closing it passes on a last line that has no end."""

    keeps_stdin_open = False

    def __init__(self, on_line: Callable[[str], None]) -> None:
        self._on_line = on_line

    def read(self, line: bytes) -> None:
        text = line.decode(errors="replace").rstrip("\r")
        logger.debug("| %s", text)
        self._on_line(text)

    def close(self) -> None:
        if self._partial:
            self.read(self._partial)


@contextlib.contextmanager
def converse(
    command: Sequence[str], stdout: Write, stderr: Write | None, env: Mapping[str, str] | None, cleanup: Sequence[str]
) -> Iterator[Pipes]:
    """Keep a command running for a block, which must call `serve` on the pipes. With no `stderr`, stdout gets both."""
    keep = ["/bin/sh", "-c", _KEEPER, "opbake-keeper", *cleanup]
    errors = PIPE if stderr else STDOUT
    with (
        logged(command),
        Popen(keep, bufsize=0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True) as keeper,
        Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=errors, env=env, start_new_session=True) as process,
    ):
        try:
            _tell(keeper, str(process.pid))
            with contextlib.closing(Pipes(process, stdout, stderr)) as pipes:
                yield pipes
        finally:
            uncancellable(lambda: _end(process, cleanup))
            # A second Ctrl-C skips this, which leaves the rest to the keeper.
            _tell(keeper, "released")


def _tell(keeper: Popen[bytes], line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        if keeper.stdin:
            keeper.stdin.write(f"{line}\n".encode())


def _end(process: Popen[bytes], cleanup: Sequence[str]) -> None:
    was_running = process.poll() is None
    try:
        _signal(process, signal.SIGTERM)
        answered = _clean(cleanup)
        with contextlib.suppress(TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:
        _signal(process, signal.SIGKILL)
    if was_running and answered:
        # It may have been starting its work while that was being cleaned up.
        _clean(cleanup)


def _signal(process: Popen[bytes], number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
        # A stopped process acts on no signal until it continues.
        os.killpg(process.pid, signal.SIGCONT)


def _clean(cleanup: Sequence[str]) -> bool:
    return not (cleanup and capture(cleanup, timeout=STORE_LOCK_SECONDS).stop_reason)


def capture(
    command: Sequence[str],
    *,
    stdin: bytes = b"",
    timeout: float = 600,
    max_output: int = MAX_OUTPUT_BYTES,
    env: Mapping[str, str] | None = None,
    cleanup: Sequence[str] = (),
    watcher: Watcher | None = None,
    merges_outputs: bool = False,
) -> Finished:
    """Run a command to its end. With a `watcher`, stdout goes there and not into the result.

    `cleanup` is for a command that is only a client: it ends the real work, however the client ends.
    """
    deadline, stop_reason = time.monotonic() + timeout, ""
    stdout, stderr = io.BytesIO(), Tail(_KEPT_ERROR_BYTES)
    write = stdout.write if watcher is None else watcher.write
    keep_open = watcher is not None and watcher.keeps_stdin_open
    with converse(command, write, None if merges_outputs else stderr.write, env, cleanup) as pipes:
        pipes.send(stdin, is_last=not keep_open)
        while not stop_reason:
            check_cancelled()
            has_exited = pipes.has_exited
            is_idle = not pipes.serve(0 if has_exited else 0.05)
            if stdout.tell() > max_output:
                stop_reason = f"more than {max_output >> 20} MiB of output"
            elif has_exited and is_idle:
                break
            elif time.monotonic() > deadline:
                stop_reason = f"no answer within {timeout:.0f} s"
            elif watcher is not None and not has_exited:
                stop_reason = watcher.why_stop()
    stdout.truncate(max_output)
    errors = stderr.kept.decode(errors="replace")
    return Finished(pipes.process.returncode, stdout.getvalue(), errors, stop_reason, pipes.bytes_read)


def stream(command: Sequence[str], on_line: Callable[[str], None], env: Mapping[str, str] | None = None) -> bool:
    """Pass on each line of both outputs as it comes, with no time limit. Return whether the command succeeded."""
    with contextlib.closing(TextLines(on_line)) as lines:
        return capture(command, timeout=math.inf, env=env, watcher=lines, merges_outputs=True).ok
