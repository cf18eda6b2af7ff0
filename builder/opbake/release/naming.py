"""Checking the names of repositories and images that the user typed."""

import re
from dataclasses import replace

from opbake.model.errors import BadInput
from opbake.model.references import Reference

_REPOSITORY = re.compile(r"[\w.-]+(:\d+)?(/[a-z0-9]+([._-]+[a-z0-9]+)*)+", re.ASCII)


def repository_named(typed: str, option: str) -> Reference:
    # Registries know only lower case, and GitHub's owners often have capitals.
    reference = Reference.parse(re.sub(r"^\w+://", "", typed.strip().lower()).rstrip("/"))
    is_bare_host = "/" not in typed.strip("/ ")
    if reference.tag or reference.digest or is_bare_host or not _REPOSITORY.fullmatch(reference.repository):
        fix = "Write it with no tag, like registry.example.com/team/deepspeed. Each target's id becomes the tag."
        raise BadInput("bad-option", f"{option} {typed} is not a valid repository name.", fix)
    return reference


def image_named(typed: str) -> Reference:
    """Read `REPO:TAG` or `REPO@DIGEST`."""
    image = Reference.parse(re.sub(r"^\w+://", "", typed.strip()))
    if not re.fullmatch(r"sha256:[0-9a-f]{64}|\w[\w.-]*", image.digest or image.tag, re.ASCII):
        fix = "Name a saved report, or an image with its fixed tag, like registry.example.com/team:cuda-0123456789ab."
        raise BadInput("bad-option", f"{typed} is neither a file nor an image with a tag or a digest.", fix)
    return replace(repository_named(image.repository, "The repository"), tag=image.tag, digest=image.digest)
