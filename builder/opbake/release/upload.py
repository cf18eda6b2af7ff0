"""Uploading an image under its fixed tag, which never moves."""

from dataclasses import replace

from opbake.host.engines import Engine, Image, OnProgress
from opbake.host.registry import Manifest, Repository, push_error
from opbake.host.registry.retrying import retrying
from opbake.model.errors import Failed
from opbake.model.platforms import known_platform
from opbake.model.references import Reference
from opbake.model.release import Release, fixed_tag_of


def upload(
    engine: Engine, image: Image, target_id: str, destination: Reference, on_progress: OnProgress | None = None
) -> Release:
    """Push the image, and read its tag back to check that the registry has this very image."""
    repository = Repository(destination, attempts=1, engine=engine.name, to_push=True)
    fixed = replace(destination, tag=fixed_tag_of(target_id, image.id))

    def push_unless_there() -> Manifest | None:
        # A push that seemed to fail may have set the tag, and a registry with immutable tags refuses a second one.
        if manifest := repository.manifest(fixed.tag):
            return manifest
        pushed = engine.push(image.id, str(fixed), on_progress)
        if not pushed.ok:
            raise push_error(pushed.error_line, fixed, engine.name)
        return repository.manifest(fixed.tag)

    manifest = retrying(push_unless_there)
    if not (manifest and retrying(lambda: _describes(manifest, image, repository))):
        message = f"{fixed} in the registry is not the image that was verified."
        raise Failed("push-mismatch", message, "Delete that tag, and check that the registry does not convert images.")
    return Release(repository.name, target_id, fixed.tag, manifest.digest)


def _describes(manifest: Manifest, image: Image, repository: Repository) -> bool:
    """Tell whether a manifest is this image's.

    An image's id is the digest of its configuration or, in the containerd store, of its manifest or index.
    Docker pushes only the image's own manifest of an index whose other parts it does not have.
    """
    if manifest.digest in (image.id, image.manifest_digest) or manifest.config_digest == image.id:
        return True
    platform = known_platform(image.architecture)
    digest = manifest.digest_for(platform) if platform and manifest.is_index else None
    child = repository.manifest(digest) if digest else None
    return child is not None and _describes(child, image, repository)
