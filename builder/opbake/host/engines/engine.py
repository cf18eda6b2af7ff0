"""What opbake needs from a container engine, and what the command lines of Podman and Docker have in common."""

import contextlib
import math
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from opbake.host import leases
from opbake.host.engines.image import TRANSFER_SECONDS, Image, OnProgress
from opbake.host.process import Finished, TextLines, Watcher, capture
from opbake.model.errors import Unavailable
from opbake.model.platforms import Platform

# NCCL, RCCL and DeepSpeed's own all-reduce pass data through it, and the engines' default is 64 MiB.
SHARED_MEMORY = "8g"
_ARBITRARY_UID = 54321
_NO_SUCH_PROGRAM = 127
_ROOTFS_DEFAULTS = ("ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 'CMD ["bash"]')


class Sandbox(Enum):
    """How a container is run. It never has a network, or anything mounted from the host."""

    STRICT = auto()
    """As a locked-down cluster runs it: a UID with no account, and only /tmp and /var/tmp writable."""
    AS_ROOT = auto()
    """As root, with a writable root file system."""
    AS_BUILT = auto()
    """As the image's own user, in its own working directory."""


class Runtime(Protocol):
    """What runs a command in an image: an engine, or Apptainer."""

    name: str

    @property
    def architecture(self) -> str: ...

    def run(
        self,
        image: str,
        command: Sequence[str],
        sandbox: Sandbox,
        *,
        stdin: bytes = b"",
        timeout: float = 120,
        device_flags: Sequence[str] = (),
        watcher: Watcher | None = None,
        allow_pgetevents: bool = False,
    ) -> Finished: ...


class Engine(ABC):
    """No method removes an image, because another build may be using it."""

    name: str
    overlaps_stages: bool
    """Whether one build runs the stages of a Containerfile side by side."""
    _shared_memory_flag = f"--shm-size={SHARED_MEMORY}"
    _removal: tuple[str, ...] = ("rm", "--force", "--volumes")
    _is_cleared = False

    @abstractmethod
    def why_unusable(self, *, to_build: bool) -> str: ...

    @abstractmethod
    def version(self) -> str: ...

    @property
    @abstractmethod
    def is_local(self) -> bool:
        """Whether the engine runs on this machine."""

    @property
    @abstractmethod
    def architecture(self) -> str:
        """That of the engine's own machine, such as amd64."""

    @abstractmethod
    def storage_folder(self) -> Path: ...

    @abstractmethod
    def inspect(self, reference: str) -> Image | None:
        """Return the local image of that name or id."""

    @abstractmethod
    def history(self, image: str) -> list[tuple[str, int]]:
        """List the image's steps with the bytes that each added, the oldest first."""

    @abstractmethod
    def pull(
        self, reference: str, on_progress: OnProgress | None = None, platform: Platform | None = None
    ) -> Finished: ...

    @abstractmethod
    def push(self, image: str, reference: str, on_progress: OnProgress | None = None) -> Finished: ...

    def tag(self, image: str, reference: str) -> None:
        self._ask("tag", image, reference)

    def save(self, image: str, archive: Path) -> None:
        self._ask("save", f"--output={archive}", image, timeout=TRANSFER_SECONDS)

    def import_rootfs(self, archive: Path, reference: str, platform: Platform) -> None:
        changes = [f"--change={line}" for line in _ROOTFS_DEFAULTS]
        self._ask("import", *self._import_flags(platform), *changes, str(archive), reference)

    @abstractmethod
    def _import_flags(self, platform: Platform) -> list[str]: ...

    def build(
        self,
        context: Path,
        secrets: Mapping[str, Path],
        on_line: Callable[[str], None],
        *,
        file: Path | None = None,
        fixed_times: bool = False,
        platform: Platform | None = None,
    ) -> Image | None:
        """Build an image with no tag from local bases. None means that the build failed.

        With `fixed_times`, the folders that the engine itself touches in a step do not make its layer differ.
        """
        self._clear_once()
        name = leases.new_name(leases.BUILD_SECONDS)
        with tempfile.TemporaryDirectory(prefix=f"{name}.") as scratch:
            result_file = Path(scratch, "result")
            command = [
                *self._build_command(name, result_file, fixed_times=fixed_times),
                # The host's network, so that a proxy or an index on its loopback can be reached.
                "--network=host",
                *(self._platform_flags(platform) if platform else []),
                f"--file={file or context / 'Containerfile'}",
                *(f"--secret=id={secret},src={path}" for secret, path in secrets.items()),
                str(context),
            ]
            cleanup = self._build_cleanup(name)
            with contextlib.closing(TextLines(on_line)) as lines:
                built = capture(command, timeout=math.inf, cleanup=cleanup, watcher=lines, merges_outputs=True)
            if built.ok:
                return self.inspect(self._built_id(result_file))
        self._require_alive("build", built.status)
        return None

    @abstractmethod
    def _build_command(self, name: str, result_file: Path, *, fixed_times: bool) -> list[str]: ...

    def _platform_flags(self, platform: Platform) -> list[str]:
        return [f"--platform={platform}"]

    @abstractmethod
    def _built_id(self, result_file: Path) -> str: ...

    def _build_cleanup(self, name: str) -> list[str]:
        """Return the command that removes what the build of that name leaves. A daemon needs none."""
        return []

    def run(
        self,
        image: str,
        command: Sequence[str],
        sandbox: Sandbox,
        *,
        stdin: bytes = b"",
        timeout: float = 120,
        device_flags: Sequence[str] = (),
        watcher: Watcher | None = None,
        allow_pgetevents: bool = False,
    ) -> Finished:
        """Run a command in place of the entrypoint. The container is gone afterwards, whatever happens.

        `device_flags` give it a device. With a `watcher`, stdout goes to the watcher and not into the result.
        `allow_pgetevents` adds to the engine's seccomp profile the one call that a stock async_io needs.
        """
        self._clear_once()
        container = leases.new_name(timeout)
        program, *arguments = command
        flags = [*self.run_flags(), *self._sandbox_flags(sandbox), *device_flags]
        flags += [f"--name={container}", f"--entrypoint={program}"]
        flags += ["--interactive", "--sig-proxy=false", "--pull=never", "--log-driver=none"]
        with tempfile.NamedTemporaryFile(prefix=f"{container}.") as profile:
            if allow_pgetevents:
                flags += self._pgetevents_flags(Path(profile.name))
            run, remove = [self.name, "run", *flags, image, *arguments], [self.name, *self._removal, container]
            finished = capture(run, stdin=stdin, timeout=timeout, cleanup=remove, watcher=watcher)
        if finished.stop_reason:
            self._require_alive("run")
        elif finished.status not in (0, _NO_SUCH_PROGRAM):
            self._require_alive("run", finished.status)
        return finished

    def run_flags(self) -> Sequence[str]:
        """Return the flags that any `run` needs on this machine."""
        return ()

    def _pgetevents_flags(self, profile: Path) -> list[str]:
        """Write a seccomp profile that allows the call, if the engine needs one, and return the flags for it."""
        return []

    def _sandbox_flags(self, sandbox: Sandbox) -> list[str]:
        flags = ["--network=none", "--security-opt=no-new-privileges", self._shared_memory_flag, "--no-healthcheck"]
        if sandbox is Sandbox.AS_ROOT:
            flags += ["--workdir=/", "--user=0:0"]
        elif sandbox is Sandbox.STRICT:
            flags += ["--workdir=/", f"--user={_ARBITRARY_UID}:{_ARBITRARY_UID}", "--cap-drop=all", "--read-only"]
            # /var/tmp is an anonymous volume, as direct I/O needs a real file system under older kernels.
            flags += ["--tmpfs=/tmp:rw,exec,mode=1777", "--volume=/var/tmp"]
        return flags

    def _ask(self, *arguments: str, timeout: float = 600) -> str:
        result = capture([self.name, *arguments], timeout=timeout)
        if not result.ok:
            message = f"`{self.name} {arguments[0]}` failed: {result.error_line}"
            raise Unavailable("engine-failed", message, f"Check that {self.name} works and has disk space.")
        return result.stdout.decode().strip()

    def _require_alive(self, verb: str, status: int = 0) -> None:
        """Raise if the engine has stopped working, so that its failure is not blamed on the image."""
        reason = f"it was ended by signal {-status}" if status < 0 else self.why_unusable(to_build=False)
        if reason:
            fix = f"Look for the cause in the logs of {self.name} and the kernel, restart {self.name}, and try again."
            raise Unavailable("engine-failed", f"{self.name} stopped working during `{verb}`: {reason}", fix)

    def _clear_once(self) -> None:
        if not self._is_cleared:
            self._is_cleared = True
            self._clear_abandoned()

    def _clear_abandoned(self) -> None:
        """Remove the files and containers of any opbake that was killed."""
        leases.remove_abandoned_files()
        names = self._ask("ps", "--all", f"--filter=name={leases.PREFIX}", "--format={{.Names}}").split()
        for name in filter(leases.is_abandoned, names):
            capture([self.name, *self._removal, name])
