"""Asking an image what it holds."""

from opbake.guest.protocol import Request
from opbake.host.engines import Image, Runtime, Sandbox
from opbake.model.contents import Contents, Software
from opbake.model.errors import Failed
from opbake.verify.facts import Library, told_facts
from opbake.verify.probing import find_python
from opbake.verify.runners import ImageRunner, probe_timeout


class _Inventory(Software, frozen=True):
    libraries: list[Library]


def read_contents(engine: Runtime, image: Image, python: str | None = None) -> Contents:
    runner = ImageRunner(engine, image, python or find_python(engine, image), Sandbox.AS_ROOT)
    finished = runner.run("probe.stocktaking:main", Request(), probe_timeout(runner))
    try:
        inventory = _Inventory.model_validate(dict(told_facts(finished.stdout))["inventory"])
    except (ValueError, TypeError, KeyError):
        message = f"The image's packages cannot be listed: {finished.error_line}"
        raise Failed("inventory-failed", message, "Check that its Python 3.8 or later starts.") from None
    return Contents(
        **inventory.model_dump(exclude={"libraries"}),
        ops={library.path.partition("_op.")[0]: sorted(library.binary.targets) for library in inventory.libraries},
        env=dict(image.env),
        labels=dict(image.labels),
        size_bytes=image.size,
        architecture=image.architecture or engine.architecture,
    )
