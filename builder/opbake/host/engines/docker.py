"""Docker: its command line builds and runs, because the SDK has no BuildKit. The SDK does the rest."""

import json
import shutil
import socket
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from opbake.host.engines.engine import Engine
from opbake.host.engines.image import Image, OnProgress
from opbake.host.process import Finished, capture
from opbake.model.platforms import Platform

if TYPE_CHECKING:
    from opbake.host.engines.docker_api import DockerApi


class Docker(Engine):
    name = "docker"
    overlaps_stages = True

    def why_unusable(self, *, to_build: bool) -> str:
        if not shutil.which("docker"):
            return "docker is not installed"
        result = capture(["docker", "version"], timeout=60)
        if not result.ok:
            return result.error_line
        return "its buildx plugin is not installed" if to_build and not self._buildx else ""

    def version(self) -> str:
        return self._ask("version", "--format={{.Server.Version}}")

    @property
    def is_local(self) -> bool:
        return self._ask("info", "--format={{.Name}}") == socket.gethostname()

    @cached_property
    def architecture(self) -> str:
        return self._ask("version", "--format={{.Server.Arch}}")

    def storage_folder(self) -> Path:
        return Path(self._ask("info", "--format={{.DockerRootDir}}"))

    @cached_property
    def _api(self) -> "DockerApi":
        # The SDK is slow to import, and Podman's users never need it.
        from opbake.host.engines.docker_api import DockerApi

        return DockerApi(self._ask("version", "--format={{.Client.APIVersion}}"))

    def inspect(self, reference: str) -> Image | None:
        return self._api.inspect(reference)

    def history(self, image: str) -> list[tuple[str, int]]:
        return self._api.history(image)

    def pull(self, reference: str, on_progress: OnProgress | None = None, platform: Platform | None = None) -> Finished:
        options = {"platform": str(platform)} if platform else {}
        return self._api.transfer("pull", reference, on_progress, **options)

    def push(self, image: str, reference: str, on_progress: OnProgress | None = None) -> Finished:
        # Docker pushes only by name. The name stays, because removing an image's last name deletes the image.
        self.tag(image, reference)
        return self._api.transfer("push", reference, on_progress)

    def _import_flags(self, platform: Platform) -> list[str]:
        return [f"--platform={platform}"]

    @cached_property
    def _buildx(self) -> list[str]:
        if capture(["docker", "buildx", "version"]).ok:
            return ["docker", "buildx"]
        return ["docker-buildx"] if shutil.which("docker-buildx") else []

    def _build_command(self, name: str, result_file: Path, *, fixed_times: bool) -> list[str]:
        # Only the daemon's own builder, which is named after the context, sees its local images.
        context = capture(["docker", "context", "show"])
        builder = context.stdout.decode().strip() if context.ok else "default"
        flags = ["--progress=plain", "--provenance=false", "--load", f"--metadata-file={result_file}"]
        return [*self._buildx, "build", f"--builder={builder}", *flags]

    def _built_id(self, result_file: Path) -> str:
        # Before buildx 0.36, --iidfile holds an id that the containerd store does not know.
        return str(json.loads(result_file.read_bytes())["containerimage.digest"])
