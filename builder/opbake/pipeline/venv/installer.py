"""Running uv, with this machine's indexes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from opbake.guest.indexes.choosing import Indexes
from opbake.guest.indexes.serving import serving
from opbake.guest.steps.uv import listed
from opbake.host.process import Finished, capture
from opbake.host.settings import Settings
from opbake.model.errors import Unavailable


@dataclass(frozen=True)
class Installer:
    settings: Settings

    def create_virtualenv(self, python: Path, folder: Path) -> None:
        finished = self._uv(self.settings.host_environment(), "venv", "--no-project", f"--python={python}", str(folder))
        if not finished.ok:
            message = f"A temporary virtualenv cannot be made from {python}: {self._reason(finished)}"
            raise Unavailable("os-error", message, "Check that TMPDIR can be written to and has free space.")

    def install(self, what: str, python: Path, *arguments: str) -> None:
        """Install from the machine's find-links if they suffice, which needs no network, and else from its indexes."""
        machine = self.settings.host_environment()
        constraints = [str(constraint.requirement) for constraint in self.settings.constraints]
        for env in (machine | {"OPBAKE_INDEXES": ""}, machine):
            with serving(Indexes(env)) as server, listed("--constraints", constraints) as within:
                options = (f"--python={python}", within, *self.settings.resolver_options)
                finished = self._uv(server.environment(), "pip", "install", *options, *arguments)
            if finished.ok:
                return
        reason = self.settings.redact(str(server.faults[0])) if server.faults else self._reason(finished)
        fix = "Check the network and the index, or put the wheels in a folder that PIP_FIND_LINKS names."
        raise Unavailable("install-failed", f"{what} cannot be installed: {reason}", fix)

    def _uv(self, env: Mapping[str, str], *arguments: str) -> Finished:
        command = [find_uv_bin(), "--no-config", "--color=never", "--no-python-downloads", *arguments]
        return capture(command, env=env, timeout=3600)

    def _reason(self, finished: Finished) -> str:
        said = finished.stop_reason or finished.stderr.partition("error: ")[2] or finished.stderr
        return self.settings.redact(" ".join(said.split()))
