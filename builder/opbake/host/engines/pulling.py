"""When to ask a registry for an image."""

from opbake.host.engines.engine import Engine
from opbake.host.engines.image import Image, OnProgress
from opbake.model.choices import Pull
from opbake.model.errors import Unavailable
from opbake.model.references import Reference


def ensure_image(reference: str, engine: Engine, pull: Pull, on_progress: OnProgress | None = None) -> Image:
    local = engine.inspect(reference)
    may_pull = pull is not Pull.NEVER and not Reference.parse(reference).is_local
    if may_pull and (local is None or pull is Pull.ALWAYS):
        pulled = engine.pull(reference, on_progress)
        if pulled.ok and (image := engine.inspect(reference)):
            return image
        fix = f"Check the name, the network and `{engine.name} login`, or import it with `{engine.name} load`."
        raise Unavailable("image-unavailable", f"Cannot get the image {reference}: {pulled.error_line}", fix)
    if local is None:
        why = "pulling is turned off" if pull is Pull.NEVER else "a localhost/ name cannot be pulled"
        message = f"The image {reference} is not in {engine.name}'s store, and {why}."
        raise Unavailable("image-unavailable", message, "Check the name, then pull, load or build it first.")
    return local
