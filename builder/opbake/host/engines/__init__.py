"""Podman and Docker behind one class."""

from opbake.host import packages
from opbake.host.engines.docker import Docker
from opbake.host.engines.engine import SHARED_MEMORY, Engine, Runtime, Sandbox
from opbake.host.engines.image import Image, OnProgress
from opbake.host.engines.podman import Podman
from opbake.model.errors import Unavailable

__all__ = ["ENGINES", "SHARED_MEMORY", "Engine", "Image", "OnProgress", "Runtime", "Sandbox", "pick_engine"]

ENGINES: dict[str, type[Engine]] = {"podman": Podman, "docker": Docker}


def pick_engine(name: str | None = None, *, to_build: bool = True, holding: str = "") -> Engine:
    """Pick the named engine, else the first that works (and has the image `holding`), else install Podman."""
    reasons, working = [], []
    candidates = [name] if name else list(ENGINES)
    for candidate in candidates:
        engine = ENGINES[candidate]()
        if reason := engine.why_unusable(to_build=to_build):
            reasons.append(f"{engine.name}: {reason}")
        elif not holding or engine.inspect(holding):
            return engine
        else:
            working.append(engine)
    if working:
        return working[0]
    because = f"No container engine works ({'; '.join(reasons)})"
    if name != Docker.name and (missing := Podman.missing_packages()):
        packages.install(missing, because)
        reason = Podman().why_unusable(to_build=to_build)
        if not reason:
            return Podman()
        because = f"Podman is installed but does not work ({reason})"
    raise Unavailable("no-engine", f"{because}.", "Start or repair the engine, or choose another one with --engine.")
