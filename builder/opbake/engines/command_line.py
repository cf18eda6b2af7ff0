"""What the command lines of Podman and Docker have in common."""

import json
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from opbake.engines.protocol import ARBITRARY_UID, Image, Sandbox
from opbake.errors import MachineLacks
from opbake.host.process import Finished, capture, stream

_TRANSFER_SECONDS = 4 * 3600
_ROOTFS_DEFAULTS = ("ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 'CMD ["bash"]')


class CommandLineEngine(ABC):
    name: str

    @abstractmethod
    def _command(self, *arguments: str) -> list[str]: ...

    @abstractmethod
    def _build_command(self) -> list[str]: ...

    def _sandbox_flags(self, sandbox: Sandbox) -> list[str]:
        flags = [
            "--network=none",
            "--security-opt=no-new-privileges",
            "--shm-size=1g",
            "--workdir=/",
            "--no-healthcheck",
        ]
        if sandbox is Sandbox.AS_ROOT:
            return [*flags, "--user=0:0"]
        # /var/tmp is an anonymous volume, as direct I/O needs a real file system under older kernels.
        scratch = ["--tmpfs=/tmp:rw,exec,mode=1777", "--volume=/var/tmp"]
        return [*flags, f"--user={ARBITRARY_UID}:{ARBITRARY_UID}", "--cap-drop=all", "--read-only", *scratch]

    def run_flags(self) -> Sequence[str]:
        return ()

    @cached_property
    def aio_profile(self) -> str | None:
        return None

    def _ask(self, *arguments: str) -> str:
        result = capture(self._command(*arguments))
        if not result.ok:
            message = f"`{self.name} {arguments[0]}` failed: {result.complaint}"
            raise MachineLacks("engine-failed", message, f"Check that {self.name} works and has disk space.")
        return result.stdout.decode().strip()

    def inspect(self, reference: str) -> Image | None:
        result = capture(self._command("image", "inspect", "--", reference))
        if not result.ok:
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
        with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
            id_file = Path(scratch, "id")
            command = [
                *self._build_command(),
                # The host's network, so that a proxy or an index on its loopback is in reach.
                "--network=host",
                f"--iidfile={id_file}",
                f"--file={context / 'Containerfile'}",
                *(f"--secret=id={name},src={path}" for name, path in secrets.items()),
                str(context),
            ]
            return self.inspect(id_file.read_text().strip()) if stream(command, on_line) else None

    def run(
        self, image: str, command: Sequence[str], sandbox: Sandbox, *, stdin: bytes = b"", timeout: float = 120
    ) -> Finished:
        container = f"opbake-{uuid.uuid4().hex[:12]}"
        program, *arguments = command
        flags = [*self.run_flags(), *self._sandbox_flags(sandbox), f"--name={container}", f"--entrypoint={program}"]
        flags += ["--interactive", "--pull=never", "--log-driver=none"]

        def kill() -> None:
            capture(self._command("kill", container))

        with tempfile.NamedTemporaryFile("w", prefix="opbake-") as profile:
            if self.aio_profile:
                print(self.aio_profile, file=profile, flush=True)
                flags.append(f"--security-opt=seccomp={profile.name}")
            try:
                run = self._command("run", *flags, image, *arguments)
                return capture(run, stdin=stdin, timeout=timeout, on_limit=kill)
            finally:
                capture(self._command(*self._remove_container(), container))

    def _remove_container(self) -> list[str]:
        return ["rm", "--force", "--volumes"]

    def tag(self, image: str, reference: str) -> None:
        self._ask("tag", image, reference)
