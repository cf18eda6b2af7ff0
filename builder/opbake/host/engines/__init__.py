"""Podman and Docker behind one protocol."""

from opbake.host import packages
from opbake.host.engines.docker import Docker
from opbake.host.engines.podman import Podman
from opbake.host.engines.protocol import Engine, Image, Sandbox
from opbake.host.engines.transfers import OnProgress
from opbake.model.errors import Unavailable

__all__ = ["ENGINES", "Engine", "Image", "OnProgress", "Sandbox", "pick_engine"]

ENGINES: dict[str, type[Podman | Docker]] = {"podman": Podman, "docker": Docker}


def pick_engine(name: str | None = None, *, to_build: bool = True, holding: str = "") -> Engine:
    """The named engine, else the first that works (and has the image `holding`), else a newly installed Podman."""
    reasons, working = [], []
    for engine in (ENGINES[each]() for each in ([name] if name else ENGINES)):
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
        if not (reason := Podman().why_unusable(to_build=to_build)):
            return Podman()
        because = f"Podman is installed but does not work ({reason})"
    raise Unavailable("no-engine", f"{because}.", "Start or repair the engine, or choose another one with --engine.")
