import shutil
from functools import cached_property
from pathlib import Path

from opbake.host.engines.command_line import CommandLineEngine
from opbake.host.process import capture


class Docker(CommandLineEngine):
    name = "docker"

    def why_unusable(self, *, to_build: bool) -> str:
        if not shutil.which("docker"):
            return "docker is not installed"
        result = capture(self._command("version"), timeout=60)
        if not result.ok:
            return result.error_line
        return "its buildx plugin is not installed" if to_build and not self._buildx else ""

    def version(self) -> str:
        return self._ask("version", "--format={{.Server.Version}}")

    def storage_folder(self) -> Path:
        return Path(self._ask("info", "--format={{.DockerRootDir}}"))

    def _command(self, *arguments: str) -> list[str]:
        return ["docker", *arguments]

    @cached_property
    def _buildx(self) -> list[str]:
        if capture(self._command("buildx", "version")).ok:
            return self._command("buildx")
        return ["docker-buildx"] if shutil.which("docker-buildx") else []

    def _build_command(self) -> list[str]:
        # Only the daemon's own builder, which is named after the context, sees its local images.
        context = capture(self._command("context", "show"))
        builder = context.stdout.decode().strip() if context.ok else "default"
        return [*self._buildx, "build", f"--builder={builder}", "--progress=plain", "--provenance=false", "--load"]
