"""Getting guest code into an image or a virtualenv. It arrives on stdin, so nothing is mounted."""

import functools
import io
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from opbake import guest
from opbake.guest.protocol import Request
from opbake.host.engines import Image, Runtime, Sandbox
from opbake.host.engines.emulation import SLOWDOWN, is_emulated
from opbake.host.process import Finished, Tail, Watcher, capture
from opbake.model.errors import BadInput

GUEST = Path(guest.__file__).parent
# The working folder leaves the path first, so that a stray `random.py` or `op_builder` folder is not imported.
BOOT = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import tempfile
with tempfile.NamedTemporaryFile(suffix=".zip") as bundle:
    bundle.write(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
    bundle.flush()
    sys.path.insert(0, bundle.name)
    from opbake_guest.{module} import {function} as entry
    from opbake_guest.{request_module} import {request_class} as Request
    entry(Request.from_json(sys.stdin.buffer.readline()))
"""


def probe_timeout(runner: object = None) -> int:
    """Return the time limit for one question."""
    typed = os.environ.get("OPBAKE_PROBE_SECONDS") or "120"
    if not typed.isdecimal() or not 0 < int(typed) <= 24 * 3600:
        fix = "Set it to a whole number of seconds, up to a day."
        raise BadInput("bad-option", f"OPBAKE_PROBE_SECONDS is {typed!r}.", fix)
    return int(typed) * slowdown_of(runner)


def slowdown_of(runner: object) -> int:
    return SLOWDOWN if isinstance(runner, ImageRunner) and runner.is_emulated else 1


@functools.cache
def bundle() -> bytes:
    """Pack the guest's code as a zip. Its length comes first, as a soak's stdin stays open."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for path in GUEST.rglob("*.py"):
            files.writestr(f"opbake_guest/{path.relative_to(GUEST)}", path.read_bytes())
    return b"%d\n%b" % (len(archive.getvalue()), archive.getvalue())


def guest_input(request: Request) -> bytes:
    return bundle() + request.to_json().encode() + b"\n"


def guest_command(python: str, entry: str, request: Request) -> list[str]:
    """Return the command that calls `entry`, a function under guest/ such as `probe.main:main`."""
    module, function = entry.split(":")
    kind = type(request)
    request_module = kind.__module__.removeprefix(f"{guest.__name__}.")
    boot = BOOT.format(module=module, function=function, request_module=request_module, request_class=kind.__name__)
    return [python, "-B", "-c", boot]


class Runner(Protocol):
    """A place to run guest code: a container, a SIF, a virtualenv, or a SIF on many nodes."""

    def run(self, entry: str, request: Request, timeout: float, watcher: Watcher | None = None) -> Finished:
        """Call a function under guest/. With a `watcher`, its output goes there and not into the result."""


class CommandRunner(Protocol):
    """A place that has an image, and so can run the team's own commands."""

    def run_as_built(self, command: Sequence[str], timeout: float, output: Tail) -> Finished:
        """Run a command in the image's own working directory."""


@dataclass(frozen=True)
class ImageRunner:
    engine: Runtime
    image: Image
    python: str
    sandbox: Sandbox
    device_flags: tuple[str, ...] = ()
    allow_pgetevents: bool = False

    @property
    def is_emulated(self) -> bool:
        return is_emulated(self.engine, self.image.architecture)

    def run(self, entry: str, request: Request, timeout: float, watcher: Watcher | None = None) -> Finished:
        return self.engine.run(
            self.image.id,
            guest_command(self.python, entry, request),
            self.sandbox,
            stdin=guest_input(request),
            timeout=timeout,
            device_flags=self.device_flags,
            watcher=watcher,
            allow_pgetevents=self.allow_pgetevents,
        )

    def run_as_built(self, command: Sequence[str], timeout: float, output: Tail) -> Finished:
        return self.engine.run(
            self.image.id,
            command,
            Sandbox.AS_BUILT,
            timeout=timeout,
            device_flags=self.device_flags,
            watcher=output,
            allow_pgetevents=self.allow_pgetevents,
        )


@dataclass(frozen=True)
class LocalRunner:
    python: Path

    def run(self, entry: str, request: Request, timeout: float, watcher: Watcher | None = None) -> Finished:
        # As activating the environment would, so that its ninja counts.
        env = os.environ | {"PATH": f"{self.python.parent}{os.pathsep}{os.environ.get('PATH', '')}"}
        command = guest_command(str(self.python), entry, request)
        return capture(command, stdin=guest_input(request), timeout=timeout, env=env, watcher=watcher)
