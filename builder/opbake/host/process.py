"""Running child processes with limits on time and output. None keeps running after the call, or after opbake."""

import contextlib
import io
import os
import re
import select
import signal
import subprocess
import tempfile
import termios
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Protocol

from opbake.host.logs import logged, logger
from opbake.host.threads import cancellable, uncancellable

MAX_OUTPUT_BYTES = 512 << 20
MAX_LINE_BYTES = 4 << 20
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

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.stop_reason

    @property
    def error_line(self) -> str:
        lines = [line for line in self.stderr.splitlines() if line.strip() and not _SEE_HELP.match(line)]
        return self.stop_reason or (lines[-1].strip() if lines else f"exit status {self.status}")


class Watcher(Protocol):
    """Follows a process while it runs. The process's stdin stays open, so end of file tells it that opbake has gone."""

    def read(self, line: bytes) -> None: ...

    def why_stop(self) -> str:
        """Empty while the process may go on."""


@contextlib.contextmanager
def _owned(command: Sequence[str], cleanup: Sequence[str] = (), **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    keep = ["/bin/sh", "-c", _KEEPER, "opbake-keeper", *cleanup]
    silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        logged(command),
        subprocess.Popen(keep, stdin=subprocess.PIPE, bufsize=0, start_new_session=True, **silent) as keeper,
        subprocess.Popen(command, start_new_session=True, **options) as process,
    ):
        try:
            _tell(keeper, str(process.pid))
            with cancellable(lambda: _signal(process, signal.SIGTERM)):
                yield process
        finally:
            uncancellable(lambda: _end(process, cleanup))
            # A second Ctrl-C skips this, which leaves the rest to the keeper.
            _tell(keeper, "released")


def _tell(keeper: subprocess.Popen[bytes], line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        if keeper.stdin:
            keeper.stdin.write(f"{line}\n".encode())


def _end(process: subprocess.Popen[bytes], cleanup: Sequence[str]) -> None:
    was_running = process.poll() is None
    try:
        _signal(process, signal.SIGTERM)
        answered = _clean(cleanup)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:
        _signal(process, signal.SIGKILL)
    if was_running and answered:
        # It may have been starting its work while that was being cleaned up.
        _clean(cleanup)


def _signal(process: subprocess.Popen[bytes], number: signal.Signals) -> None:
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
) -> Finished:
    """`cleanup` is for a command that is only a client: it ends the real work, however the client ends."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(stdin)
        given.seek(0)
        deadline, stop_reason = time.monotonic() + timeout, ""
        source = given if watcher is None else subprocess.PIPE
        with _owned(command, cleanup, stdin=source, stdout=out, stderr=err, env=env) as process:
            exchange = None if watcher is None else _Exchange(process, stdin, out, watcher)
            while not stop_reason:
                exited = _exited(process)
                if sum(os.fstat(file.fileno()).st_size for file in (out, err)) > max_output:
                    stop_reason = f"more than {max_output >> 20} MiB of output"
                elif exchange:
                    stop_reason = exchange.catch_up(ended=exited)
                if exited:
                    break
                if time.monotonic() > deadline:
                    stop_reason = f"no answer within {timeout:.0f} s"
        out.seek(0)
        err.seek(max(0, os.fstat(err.fileno()).st_size - (64 << 10)))
        stdout = b"" if exchange else out.read(max_output)
        return Finished(process.returncode, stdout, err.read(64 << 10).decode(errors="replace"), stop_reason)


class _Exchange:
    """Feeds a watched process and passes on its lines, without ever waiting for it."""

    def __init__(self, process: subprocess.Popen[bytes], stdin: bytes, out: IO[bytes], watcher: Watcher) -> None:
        assert process.stdin
        self._pipe, self._unsent = process.stdin.fileno(), stdin
        self._out, self._offset, self._partial = out.fileno(), 0, b""
        self._watcher = watcher
        os.set_blocking(self._pipe, False)

    def catch_up(self, *, ended: bool) -> str:
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            self._unsent = self._unsent[os.write(self._pipe, self._unsent) :]
        written = os.fstat(self._out).st_size
        while self._offset < written:
            chunk = os.pread(self._out, 64 << 10, self._offset)
            self._offset += len(chunk)
            *lines, self._partial = (self._partial + chunk).split(b"\n")
            for line in lines:
                self._watcher.read(line)
            if len(self._partial) > MAX_LINE_BYTES:
                return f"a line of more than {MAX_LINE_BYTES >> 20} MiB"
            if not ended and (reason := self._watcher.why_stop()):
                return reason
        return "" if ended else self._watcher.why_stop()


def _exited(process: subprocess.Popen[bytes]) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.05)
    return process.returncode is not None


def stream(command: Sequence[str], on_line: Callable[[str], None], env: Mapping[str, str] | None = None) -> bool:
    """Pass on each line of output as it comes, and return whether the command succeeded."""
    return stream_status(command, on_line, env) == 0


def stream_status(
    command: Sequence[str],
    on_line: Callable[[str], None],
    env: Mapping[str, str] | None = None,
    cleanup: Sequence[str] = (),
) -> int:
    options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with _owned(command, cleanup, env=env, **options) as process:
        while process.stdout and (line := process.stdout.readline(MAX_LINE_BYTES)):
            text = line.decode(errors="replace").rstrip("\r\n")
            logger.debug("| %s", text)
            on_line(text)
        return process.wait()


def stream_from_terminal(command: Sequence[str], on_line: Callable[[str], None], timeout: float) -> Finished:
    """For a command that shows its progress only on a terminal. The result holds no output."""
    deadline, partial, stop_reason = time.monotonic() + timeout, b"", ""
    ours, theirs = os.openpty()
    with io.FileIO(ours) as screen, io.FileIO(theirs) as terminal:
        termios.tcsetwinsize(terminal, (200, 200))
        with _owned(command, stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal) as process:
            while not stop_reason:
                exited = process.poll() is not None
                if select.select([screen], [], [], 0.05)[0]:
                    *lines, partial = (partial + screen.read(64 << 10)).split(b"\n")
                    for line in lines:
                        on_line(line.decode(errors="replace"))
                elif exited:
                    break
                if time.monotonic() > deadline:
                    stop_reason = f"no answer within {timeout:.0f} s"
    on_line(partial.decode(errors="replace"))
    return Finished(process.returncode, b"", "", stop_reason)
