"""When to ask a registry for an image."""

from opbake.host.engines.emulation import is_emulated
from opbake.host.engines.engine import Engine
from opbake.host.engines.image import Image, OnProgress
from opbake.host.registry import Repository
from opbake.model.choices import Pull
from opbake.model.errors import OpbakeError, Unavailable
from opbake.model.platforms import Platform
from opbake.model.references import Reference

WRONG_PLATFORM = "wrong-platform"


def ensure_image(
    reference: str, engine: Engine, pull: Pull, on_progress: OnProgress | None = None, platform: Platform | None = None
) -> Image:
    """Return the image from the engine's store, pulled if need be. With no `platform`, any will do."""
    local = engine.inspect(reference)
    if _should_pull(reference, local, pull, platform):
        pulled = engine.pull(reference, on_progress, platform)
        local = engine.inspect(reference) if pulled.ok else None
        if local is None:
            fix = f"Check the name, the network and `{engine.name} login`, or import it with `{engine.name} load`."
            raise Unavailable("image-unavailable", f"Cannot get the image {reference}: {pulled.error_line}", fix)
    if local is None:
        why = "pulling is turned off" if pull is Pull.NEVER else "a localhost/ name cannot be pulled"
        message = f"The image {reference} is not in {engine.name}'s store, and {why}."
        raise Unavailable("image-unavailable", message, "Check the name, then pull, load or build it first.")
    if not is_for(local, platform):
        message = f"The image {reference} is for {local.architecture}, not {platform}."
        raise Unavailable(WRONG_PLATFORM, message, f"Name an image for {platform}, or pull, load or build one first.")
    return local


def name_to_pull(name: str, engine: Engine, pull: Pull, platform: Platform | None) -> str:
    """Name another platform's image by its own digest. Pulled by its tag, it would take that from the native one."""
    if not (platform and is_emulated(engine, platform.architecture)):
        return name
    if not _should_pull(name, engine.inspect(name), pull, platform):
        return name
    reference = Reference.parse(name)
    try:
        repository = Repository(reference, attempts=1, engine=engine.name)
        manifest = repository.manifest(reference.digest or reference.tag or "latest")
    except OpbakeError:
        # The engine may still reach it, through a mirror of its own.
        return name
    digest = manifest and manifest.digest_for(platform)
    return f"{reference.repository}@{digest}" if digest else name


def is_for(image: Image | None, platform: Platform | None) -> bool:
    return image is not None and (platform is None or image.architecture == platform.architecture)


def _should_pull(reference: str, local: Image | None, pull: Pull, platform: Platform | None) -> bool:
    if pull is Pull.NEVER or Reference.parse(reference).is_local:
        return False
    return pull is Pull.ALWAYS or not is_for(local, platform)
