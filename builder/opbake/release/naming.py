"""Checking the name of a repository that the user typed."""

import re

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
