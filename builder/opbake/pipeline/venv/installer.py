"""Running uv, with this machine's indexes."""

from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from opbake.host.process import Finished, capture
from opbake.host.settings import Settings
from opbake.model.errors import Unavailable


@dataclass(frozen=True)
class Installer:
    settings: Settings

    def create_virtualenv(self, python: Path, folder: Path) -> None:
        finished = self._uv("venv", "--no-project", f"--python={python}", str(folder))
        if not finished.ok:
            message = f"A temporary virtualenv cannot be made from {python}: {self._reason(finished)}"
            raise Unavailable("os-error", message, "Check that TMPDIR can be written to and has free space.")

    def install(self, what: str, python: Path, *arguments: str) -> None:
        """Local files are tried first, so that no network is needed where they suffice."""
        links = [f"--find-links={link}" for link in self.settings.find_links]
        command = ["pip", "install", f"--python={python}", *links, *arguments]
        if not self._uv(*command, "--no-index").ok and not (finished := self._uv(*command)).ok:
            fix = "Check the network and the index, or put the wheels in a folder that PIP_FIND_LINKS names."
            raise Unavailable("install-failed", f"{what} cannot be installed: {self._reason(finished)}", fix)

    def _uv(self, *arguments: str) -> Finished:
        command = [find_uv_bin(), "--no-config", "--color=never", "--no-python-downloads", *arguments]
        return capture(command, env=self.settings.host_environment(), timeout=3600)

    def _reason(self, finished: Finished) -> str:
        said = finished.stop_reason or finished.stderr.partition("error: ")[2] or finished.stderr
        return self.settings.redact(" ".join(said.split()))
