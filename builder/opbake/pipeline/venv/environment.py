"""The user's Python environment. It is only read here."""

import contextlib
import importlib.metadata
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from opbake.explain.doctor.toolchain import Toolchain
from opbake.guest.probe.device import GAUDI_BRIDGE
from opbake.model.accelerators import ACCELERATORS, Accelerator
from opbake.model.errors import BadInput, Unavailable
from opbake.model.platforms import Platform, known_platform
from opbake.verify.cards import probe_device
from opbake.verify.runners import LocalRunner

_OLDEST_PYTHON = Version("3.8")


@dataclass(frozen=True)
class Environment:
    python: Path
    version: str
    platform: Platform
    prefix: Path
    packages: Path
    """Where an installer puts packages."""
    path: list[str]
    sites: list[str]
    """The entries of `path` whose `.pth` files Python reads."""
    is_managed: bool
    """The system's package manager owns it."""
    torch: dict[str, Any]
    toolchain: Toolchain

    @classmethod
    def of(cls, python: Path) -> "Environment":
        toolchain = Toolchain.of(str(python))
        if not toolchain.torch:
            fix = "Install the torch that you train with, or name another environment with --python."
            raise BadInput("torch-missing", f"{python} has no torch, and the ops are compiled for one.", fix)
        facts = toolchain.facts
        platform = known_platform(facts["machine"])
        if not platform or Version(facts["version"]) < _OLDEST_PYTHON:
            message = f"{python} is Python {facts['version']} for {facts['machine']}."
            raise Unavailable("unsupported-python", message, f"Use Python {_OLDEST_PYTHON} or later, on x86-64 or arm64.")
        known = {name: facts[name] for name in ("version", "path", "sites", "is_managed")}
        known |= {name: Path(facts[name]) for name in ("prefix", "packages")}
        return cls(python=python, platform=platform, torch=toolchain.torch, toolchain=toolchain, **known)

    def distributions(self) -> dict[str, importlib.metadata.Distribution]:
        """Return the packages by name. Of two copies, take the one that Python would import."""
        found: dict[str, importlib.metadata.Distribution] = {}
        for package in importlib.metadata.distributions(path=self.path):
            # An installer ignores leftovers with no metadata, and versions that it cannot compare.
            with contextlib.suppress(InvalidVersion):
                Version(str(package.metadata.json.get("version")))
                found.setdefault(canonicalize_name(package.name), package)
        return found

    def installed_version(self, name: str) -> Version | None:
        distribution = self.distributions().get(name)
        return Version(distribution.version) if distribution else None

    def has_file(self, relative: str) -> bool:
        return any(Path(entry, relative).exists() for entry in self.path)

    @property
    def accelerator(self) -> Accelerator:
        marks = [*self.torch["toolkits"], *([GAUDI_BRIDGE] if self.has_file(GAUDI_BRIDGE) else [])]
        return next(accelerator for accelerator in ACCELERATORS.values() if accelerator.matches_torch(marks))

    def card_archs(self) -> tuple[str, ...]:
        accelerator = self.accelerator
        cards = probe_device(LocalRunner(self.python), accelerator).cards.value or ()
        # Without an AMD card's features, such as xnack-, the code runs with either setting.
        names = {accelerator.card_arch(f"{card.major}.{card.minor}", card.gfx.partition(":")[0]) for card in cards}
        return tuple(sorted(names))

    def check_installable(self) -> None:
        fix = "Use a virtualenv or a conda environment of your own, or leave out --install."
        if self.is_managed:
            raise BadInput("not-installable", f"The system's package manager owns {self.python}.", fix)
        if not os.access(self.packages, os.W_OK):
            raise Unavailable("not-installable", f"You may not write to {self.packages}.", fix)
