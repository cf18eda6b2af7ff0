"""Uploading an image under the tag that never moves."""

import re

from opbake.host.engines import Engine, Image
from opbake.host.registry import Repository
from opbake.host.registry.repository import denied
from opbake.host.registry.retrying import TemporaryError, retrying
from opbake.model.errors import Failed
from opbake.model.references import Reference
from opbake.model.release import Release

_DENIAL = re.compile("unauthorized|denied|authentication required|no basic auth", re.IGNORECASE)


def upload(engine: Engine, image: Image, target_id: str, destination: Reference) -> Release:
    """The registry has the last word on what arrived."""
    repository, fixed_tag = Repository(destination), f"{target_id}-{image.id.removeprefix('sha256:')[:12]}"
    name = f"{repository.name}:{fixed_tag}"

    def push() -> None:
        pushed = engine.push(image.id, name)
        if not pushed.ok:
            message = f"{name} cannot be pushed: {pushed.error_line}"
            raise denied(message, destination) if _DENIAL.search(pushed.error_line) else TemporaryError(message)

    if not (manifest := repository.manifest(fixed_tag)):
        retrying(push)
        manifest = repository.manifest(fixed_tag)
    if not (manifest and manifest.describes(image.id)):
        message = f"{name} in the registry is not the image that was verified."
        raise Failed("push-mismatch", message, "Delete that tag, and check that the registry does not convert images.")
    return Release(repository.name, target_id, fixed_tag, manifest.digest)
