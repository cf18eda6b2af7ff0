"""What the command lines of Podman and Docker have in common."""

import json
import re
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
_TRANSFER_SECONDS = 4 * 3600
_NO_SUCH_PROGRAM = 127
_ABSENT = re.compile("no such image|image not known", re.IGNORECASE)
_ROOTFS_DEFAULTS = ("ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 'CMD ["bash"]')


class CommandLineEngine(ABC):
    name: str
    _cleared = False

    @abstractmethod
    def why_unusable(self, *, to_build: bool) -> str: ...

    @abstractmethod
    def _command(self, *arguments: str) -> list[str]: ...

    @abstractmethod
    def _build_command(self) -> list[str]: ...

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

    def _ask(self, *arguments: str) -> str:
        result = capture(self._command(*arguments))
        if not result.ok:
            message = f"`{self.name} {arguments[0]}` failed: {result.error_line}"
            raise Unavailable("engine-failed", message, f"Check that {self.name} works and has disk space.")
        return result.stdout.decode().strip()

    def inspect(self, reference: str) -> Image | None:
        result = capture(self._command("image", "inspect", "--", reference))
        if not result.ok:
            if not _ABSENT.search(result.stderr):
                self._require_alive("inspect", result.status)
            return None
        details = json.loads(result.stdout)[0]
        config = details.get("Config") or {}
        return Image(
            id="sha256:" + details["Id"].removeprefix("sha256:"),
            size=details["Size"],
            labels=config.get("Labels") or {},
            env=dict(variable.partition("=")[::2] for variable in config.get("Env") or ()),
            entrypoint=tuple(config.get("Entrypoint") or ()),
        )

    def pull(self, reference: str) -> Finished:
        return self._transfer("pull", reference)

    def push(self, image: str, reference: str) -> Finished:
        self.tag(image, reference)
        try:
            return self._transfer("push", reference)
        finally:
            capture(self._command("rmi", "--no-prune", "--", reference))

    def _transfer(self, direction: str, reference: str) -> Finished:
        flags = ["--quiet", *self._registry_flags(reference)]
        return capture(self._command(direction, *flags, "--", reference), timeout=_TRANSFER_SECONDS)

    def _registry_flags(self, reference: str) -> list[str]:
        return []

    def import_rootfs(self, archive: Path, reference: str) -> None:
        self._ask("import", *(f"--change={line}" for line in _ROOTFS_DEFAULTS), str(archive), reference)

    def build(self, context: Path, secrets: Mapping[str, Path], on_line: Callable[[str], None]) -> Image | None:
        self._clear_once()
        name = leases.new_name(leases.BUILD_SECONDS)
        mark, cleanup = self._own_build(name, context)
        with tempfile.TemporaryDirectory(prefix=f"{name}.") as scratch:
            id_file = Path(scratch, "id")
            command = [
                *self._build_command(),
                # The host's network, so that a proxy or an index on its loopback is in reach.
                "--network=host",
                f"--iidfile={id_file}",
                f"--file={context / 'Containerfile'}",
                *(f"--secret=id={secret},src={path}" for secret, path in secrets.items()),
                *mark,
                str(context),
            ]
            status = stream_status(command, on_line, cleanup=cleanup)
            if status == 0:
                return self.inspect(id_file.read_text().strip())
        self._require_alive("build", status)
        return None

    def _own_build(self, name: str, context: Path) -> tuple[list[str], list[str]]:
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
    ) -> Finished:
        self._clear_once()
        container = leases.new_name(timeout)
        program, *arguments = command
        flags = [*self.run_flags(), *self._sandbox_flags(sandbox), *device_flags]
        flags += [f"--name={container}", f"--entrypoint={program}"]
        flags += ["--interactive", "--sig-proxy=false", "--pull=never", "--log-driver=none"]
        with tempfile.NamedTemporaryFile("w", prefix=f"{container}.") as profile:
            if self.aio_profile:
                print(self.aio_profile, file=profile, flush=True)
                flags.append(f"--security-opt=seccomp={profile.name}")
            run = self._command("run", *flags, image, *arguments)
            remove = self._command(*self._remove_container(), container)
            finished = capture(run, stdin=stdin, timeout=timeout, cleanup=remove, watcher=watcher)
        if finished.stop_reason:
            self._require_alive("run")
        elif finished.status not in (0, _NO_SUCH_PROGRAM):
            self._require_alive("run", finished.status)
        return finished

    def _require_alive(self, verb: str, status: int = 0) -> None:
        """A failure is the image's only if the engine still works."""
        if reason := f"it was ended by signal {-status}" if status < 0 else self.why_unusable(to_build=False):
            fix = f"Look for the cause in {self.name}'s log and the kernel's, restart it, and run this again."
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

    def tag(self, image: str, reference: str) -> None:
        self._ask("tag", image, reference)
