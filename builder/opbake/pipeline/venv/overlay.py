"""A temporary virtualenv that sees the user's packages, so that theirs is not changed, and the uv that fills it."""

import contextlib
import importlib.metadata
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from opbake.guest.indexes.choosing import Indexes
from opbake.guest.indexes.serving import serving
from opbake.guest.steps.uv import listed
from opbake.host.process import Finished, capture
from opbake.host.settings import Settings
from opbake.model.errors import Unavailable
from opbake.pipeline.venv.environment import Environment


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


@dataclass(frozen=True)
class Overlay:
    environment: Environment
    folder: Path
    installer: Installer

    @classmethod
    def create(cls, environment: Environment, folder: Path, installer: Installer) -> "Overlay":
        installer.create_virtualenv(environment.python, folder)
        overlay = cls(environment, folder, installer)
        lines = [f"import site; site.addsitedir({site!r})\n" for site in environment.sites]
        (overlay.packages / "environment.pth").write_text("".join(lines), encoding="utf-8")
        return overlay

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def packages(self) -> Path:
        return next(self.folder.glob("lib/*/site-packages"))

    def program_folders(self) -> list[Path]:
        """List the folders for PATH. ninja may belong to another environment, whose packages this one sees."""
        ninja = self.environment.distributions().get("ninja")
        elsewhere = [Path(str(file.locate())).parent for file in (ninja and ninja.files) or () if file.name == "ninja"]
        return [self.python.parent, self.environment.python.parent, *elsewhere]

    def additions(self) -> list[importlib.metadata.Distribution]:
        """List what the environment lacks, or has in a version that is too old."""
        return list(importlib.metadata.distributions(path=[str(self.packages)]))

    def add(self, what: str, *requirements: str) -> None:
        """Install only what the environment does not have already, and never torch."""
        excluded = self.folder / "excluded.txt"
        excluded.write_text("torch\n", encoding="utf-8")
        with self._placeholders():
            self.installer.install(what, self.python, f"--excludes={excluded}", *requirements)

    @contextlib.contextmanager
    def _placeholders(self) -> Iterator[None]:
        """Show uv the metadata of the environment's packages, because it reads no `.pth` file."""
        own = {info.name.lower().partition("-")[0] for info in self.packages.glob("*.dist-info")}
        for name, distribution in self.environment.distributions().items():
            stem = name.replace("-", "_")
            if stem not in own:
                folder = self.packages / f"{stem}-{Version(distribution.version)}.dist-info"
                folder.mkdir()
                metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
                fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: {distribution.version}\n"
                (folder / "METADATA").write_text(metadata or fields, encoding="utf-8")
                (folder / "PLACEHOLDER").touch()
                listing = "".join(f"{folder.name}/{file},,\n" for file in ("METADATA", "PLACEHOLDER", "RECORD"))
                (folder / "RECORD").write_text(listing, encoding="utf-8")
        yield
        for marker in list(self.packages.glob("*.dist-info/PLACEHOLDER")):
            shutil.rmtree(marker.parent)
