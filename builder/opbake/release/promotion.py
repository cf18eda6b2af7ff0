"""Moving release tags together. A registry has no transactions, so all is checked first, and undone on a fault."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from opbake.host.registry import Manifest, Repository
from opbake.model.errors import Failed, OpbakeError, Unavailable
from opbake.model.references import Reference
from opbake.model.release import Release


@dataclass(frozen=True)
class Move:
    repository: Repository
    tag: str
    manifest: Manifest
    previous: Manifest | None

    @property
    def name(self) -> str:
        return f"{self.repository.name}:{self.tag}"


def promote(releases: Sequence[Release]) -> list[Move]:
    repository_of = functools.cache(lambda name: Repository(Reference.parse(name)))
    moves = [_plan(release, repository_of(release.repository)) for release in releases]
    done: list[Move] = []
    try:
        for move in moves:
            move.repository.point(move.tag, move.manifest)
            done.append(move)
    except OpbakeError as error:
        if stuck := [move.name for move in done if not _undo(move)]:
            message = f"{error.message} {', '.join(stuck)} had moved already, and cannot be put back."
            raise Unavailable("promotion-incomplete", message, "Run this again to move the rest.") from error
        raise
    except KeyboardInterrupt:
        for move in moves[: len(done) + 1]:
            _undo(move)
        raise
    return moves


def _plan(release: Release, repository: Repository) -> Move:
    manifest = repository.manifest(release.digest)
    if manifest is None or manifest.digest != release.digest:
        message = f"The registry does not have {release.image}, so no tag has moved."
        raise Failed("not-uploaded", message, f"Build {release.tag} with --push again.")
    return Move(repository, release.tag, manifest, repository.manifest(release.tag))


def _undo(move: Move) -> bool:
    """A tag that is new stays, as most registries cannot delete a tag without its image."""
    try:
        if move.previous:
            move.repository.point(move.tag, move.previous)
    except OpbakeError:
        return False
    return move.previous is not None
