"""What the command lines of Podman and Docker have in common."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from opbake.host import leases
from opbake.host.engines.protocol import ARBITRARY_UID, Image, Sandbox
from opbake.host.process import Finished, Watcher, capture, stream_status
from opbake.model.errors import Unavailable

# NCCL, RCCL and DeepSpeed's own all-reduce pass data through it, and the engines' default is 64 MiB.
SHARED_MEMORY = "8g"
_NO_SUCH_PROGRAM = 127
_ROOTFS_DEFAULTS = ("ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 'CMD ["bash"]')


class CommandLineEngine(ABC):
    name: str
    _fixed_time_flags: tuple[str, ...] = ()
    _cleared = False

    @abstractmethod
    def why_unusable(self, *, to_build: bool) -> str: ...

    @abstractmethod
    def _command(self, *arguments: str) -> list[str]: ...

    @abstractmethod
    def inspect(self, reference: str) -> Image | None: ...

    @abstractmethod
    def _build_command(self, result_file: Path) -> list[str]: ...

    @abstractmethod
    def _built_id(self, result_file: Path) -> str: ...

    def _sandbox_flags(self, sandbox: Sandbox) -> list[str]:
        flags = [
            "--network=none",
            "--security-opt=no-new-privileges",
            self._shared_memory_flag(),
            "--no-healthcheck",
        ]
        if sandbox is Sandbox.AS_BUILT:
            return flags
        flags.append("--workdir=/")
        if sandbox is Sandbox.AS_ROOT:
            return [*flags, "--user=0:0"]
        # /var/tmp is an anonymous volume, as direct I/O needs a real file system under older kernels.
        scratch = ["--tmpfs=/tmp:rw,exec,mode=1777", "--volume=/var/tmp"]
        return [*flags, f"--user={ARBITRARY_UID}:{ARBITRARY_UID}", "--cap-drop=all", "--read-only", *scratch]

    def _shared_memory_flag(self) -> str:
        return f"--shm-size={SHARED_MEMORY}"

    def run_flags(self) -> Sequence[str]:
        return ()

    @cached_property
    def aio_profile(self) -> str | None:
        return None

    def aio_flags(self, saved_profile: Path) -> Sequence[str]:
        return [f"--security-opt=seccomp={saved_profile}"] if self.aio_profile else []

    def _ask(self, *arguments: str) -> str:
        result = capture(self._command(*arguments))
        if not result.ok:
            message = f"`{self.name} {arguments[0]}` failed: {result.error_line}"
            raise Unavailable("engine-failed", message, f"Check that {self.name} works and has disk space.")
        return result.stdout.decode().strip()

    def import_rootfs(self, archive: Path, reference: str) -> None:
        self._ask("import", *(f"--change={line}" for line in _ROOTFS_DEFAULTS), str(archive), reference)

    def build(
        self,
        context: Path,
        secrets: Mapping[str, Path],
        on_line: Callable[[str], None],
        *,
        file: Path | None = None,
        fixed_times: bool = False,
    ) -> Image | None:
        self._clear_once()
        name = leases.new_name(leases.BUILD_SECONDS)
        mark, cleanup = self._mark_build(name, context)
        with tempfile.TemporaryDirectory(prefix=f"{name}.") as scratch:
            result_file = Path(scratch, "result")
            command = [
                *self._build_command(result_file),
                # The host's network, so that a proxy or an index on its loopback can be reached.
                "--network=host",
                f"--file={file or context / 'Containerfile'}",
                *(self._fixed_time_flags if fixed_times else ()),
                *(f"--secret=id={secret},src={path}" for secret, path in secrets.items()),
                *mark,
                str(context),
            ]
            status = stream_status(command, on_line, cleanup=cleanup)
            if status == 0:
                return self.inspect(self._built_id(result_file))
        self._require_alive("build", status)
        return None

    def _mark_build(self, name: str, context: Path) -> tuple[list[str], list[str]]:
        """The flags that mark a build, and the command that removes what it leaves. A daemon needs neither."""
        return [], []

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
        self._clear_once()
        container = leases.new_name(timeout)
        program, *arguments = command
        flags = [*self.run_flags(), *self._sandbox_flags(sandbox), *device_flags]
        flags += [f"--name={container}", f"--entrypoint={program}"]
        flags += ["--interactive", "--sig-proxy=false", "--pull=never", "--log-driver=none"]
        with tempfile.NamedTemporaryFile("w", prefix=f"{container}.") as profile:
            if allow_pgetevents and self.aio_profile:
                print(self.aio_profile, file=profile, flush=True)
                flags += self.aio_flags(Path(profile.name))
            run = self._command("run", *flags, image, *arguments)
            remove = self._command(*self._remove_container(), container)
            finished = capture(run, stdin=stdin, timeout=timeout, cleanup=remove, watcher=watcher)
        if finished.stop_reason:
            self._require_alive("run")
        elif finished.status not in (0, _NO_SUCH_PROGRAM):
            self._require_alive("run", finished.status)
        return finished

    def _require_alive(self, verb: str, status: int = 0) -> None:
        """A failure is blamed on the image only if the engine still works."""
        if reason := f"it was ended by signal {-status}" if status < 0 else self.why_unusable(to_build=False):
            fix = f"Look for the cause in the logs of {self.name} and the kernel, restart {self.name}, and try again."
            raise Unavailable("engine-failed", f"{self.name} stopped working during `{verb}`: {reason}", fix)

    def _clear_once(self) -> None:
        if not self._cleared:
            self._cleared = True
            self._clear_abandoned()

    def _clear_abandoned(self) -> None:
        leases.remove_abandoned_files()
        names = self._ask("ps", "--all", f"--filter=name={leases.PREFIX}", "--format={{.Names}}").split()
        for name in filter(leases.is_abandoned, names):
            capture(self._command(*self._remove_container(), name))

    def _remove_container(self) -> list[str]:
        return ["rm", "--force", "--volumes"]
