"""Exchanging data with a child process."""

import contextlib
import os
import selectors
import subprocess
from collections.abc import Callable

_CHUNK_BYTES = 64 << 10
Write = Callable[[bytes], object]


class Pipes:
    """Feeds a process and passes on its output, without ever being blocked by it."""

    def __init__(self, process: subprocess.Popen[bytes], stdout: Write, stderr: Write | None) -> None:
        assert process.stdin
        self.process, self.bytes_read = process, 0
        self._stdin, self._unsent, self._has_all_input = process.stdin, memoryview(b""), False
        os.set_blocking(process.stdin.fileno(), False)
        self._selector = selectors.DefaultSelector()
        self._outputs = {pipe: write for pipe, write in ((process.stdout, stdout), (process.stderr, stderr)) if pipe}
        for pipe, write in self._outputs.items():
            self._selector.register(pipe, selectors.EVENT_READ, write)

    def serve(self, seconds: float) -> bool:
        """Serve the pipes that become ready within `seconds`, and return whether there were any."""
        if not self._selector.get_map():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
            return False
        ready = self._selector.select(seconds)
        for key, _ in ready:
            if key.fileobj is self._stdin:
                self._feed()
                continue
            chunk = os.read(key.fd, _CHUNK_BYTES)
            self.bytes_read += len(chunk)
            key.data(chunk)
            if not chunk:
                self._selector.unregister(key.fileobj)
        return bool(ready)

    @property
    def has_exited(self) -> bool:
        return self.process.poll() is not None

    def send(self, data: bytes, *, is_last: bool = False) -> None:
        """Queue more input, which `serve` passes on. After the last, stdin is closed."""
        self._unsent, self._has_all_input = memoryview(bytes(self._unsent) + data), is_last
        if self._stdin not in self._selector.get_map():
            self._selector.register(self._stdin, selectors.EVENT_WRITE)

    def _feed(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._stdin.fileno(), self._unsent) :]
        except BrokenPipeError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._selector.unregister(self._stdin)
            if self._has_all_input:
                self._stdin.close()

    def close(self) -> None:
        """Close the output pipes, as a process that is blocked on a full one would be slow to end."""
        self._selector.close()
        for pipe in self._outputs:
            pipe.close()
