"""When to ask a registry for an image."""

from opbake.choices import Pull
from opbake.engines.protocol import Engine, Image
from opbake.errors import MachineLacks
from opbake.references import Reference


def obtain(reference: str, engine: Engine, pull: Pull) -> Image:
    local = engine.inspect(reference)
    may_pull = pull is not Pull.NEVER and not Reference.parse(reference).is_local
    if may_pull and (local is None or pull is Pull.ALWAYS):
        pulled = engine.pull(reference)
        if pulled.ok and (image := engine.inspect(reference)):
            return image
        fix = f"Check the name, the network and `{engine.name} login`, or bring it with `{engine.name} load`."
        raise MachineLacks("image-unavailable", f"Cannot get the image {reference}: {pulled.complaint}", fix)
    if local is None:
        message = f"The image {reference} is not in {engine.name}'s store, and is not to be pulled."
        raise MachineLacks("image-unavailable", message, "Check the name, then pull, load or build it first.")
    return local
