"""Moving release tags together. A registry has no transactions, so we check first, and undo after an error."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from opbake.host.registry import Manifest, Repository
from opbake.host.registry.retrying import TemporaryError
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

    @property
    def is_needed(self) -> bool:
        """A registry with immutable tags refuses even a write that changes nothing."""
        return self.previous is None or self.previous.digest != self.manifest.digest


def promote(releases: Sequence[Release], engine: str | None = None) -> list[Move]:
    """Move the release tags, with the logins of `engine`, or of both engines if it is None."""
    repository_of = functools.cache(lambda name: Repository(Reference.parse(name), engine=engine, to_push=True))
    moves = [_plan(release, repository_of(release.repository)) for release in releases]
    started: list[Move] = []
    try:
        for move in (move for move in moves if move.is_needed):
            started.append(move)
            move.repository.set_tag(move.tag, move.manifest)
    except OpbakeError as error:
        # After a timeout, the last tag may have moved too.
        in_doubt = started if isinstance(error, TemporaryError) else started[:-1]
        if stuck := [move.name for move in in_doubt if not _undo(move)]:
            message = f"{error.message} These tags may have moved, and could not be put back: {', '.join(stuck)}."
            fix = "When the registry works again, run `opbake promote` with the same reports or tags to move the rest."
            raise Unavailable("promotion-incomplete", message, fix) from error
        raise
    except KeyboardInterrupt:
        for move in started:
            _undo(move)
        raise
    return moves


def _plan(release: Release, repository: Repository) -> Move:
    return Move(repository, release.tag, uploaded_manifest(repository, release), repository.manifest(release.tag))


def uploaded_manifest(repository: Repository, release: Release) -> Manifest:
    manifest = repository.manifest(release.digest)
    if manifest is None or manifest.digest != release.digest:
        message = f"The registry does not have {release.image}, so no tag has moved."
        raise Failed("not-uploaded", message, f"Build {release.tag} with --push again.")
    return manifest


def _undo(move: Move) -> bool:
    """Take the tag off the new image, and tell whether that worked. Most registries cannot delete a new tag."""
    try:
        now = move.repository.manifest(move.tag)
        if now is None or now.digest != move.manifest.digest:
            return True
        if move.previous:
            move.repository.set_tag(move.tag, move.previous)
    except OpbakeError:
        return False
    return move.previous is not None
