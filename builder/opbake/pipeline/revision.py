"""The team's commit that an image is built from."""

from collections.abc import Callable
from pathlib import Path

from opbake.host.git import git, repository_of, try_git
from opbake.model.errors import Unavailable
from opbake.model.target import Target
from opbake.pipeline.team_files import team_files

_DIRTY = "-dirty"


def revision_of(target: Target, note: Callable[[str], None], earlier: str | None = None) -> str | None:
    """Return the commit, with `-dirty` if the working tree differs from it. Return None if there is no commit.

    `earlier` is the revision of an image that has the same inputs. It is kept while it is part of the branch, so that a
    commit which changes no input makes no new image.
    """
    try:
        return _revision(target, earlier)
    except Unavailable as error:
        note(f"warning: the image will not name its commit. {error.message} {error.fix}")
        return None


def _revision(target: Target, earlier: str | None) -> str | None:
    top = repository_of(target.folder)
    if not top:
        return None
    head = try_git(top, "rev-parse", "--verify", "--quiet", "HEAD").stdout.decode().strip()
    if not head:
        return None
    if not (earlier and _is_in_branch(top, earlier.removesuffix(_DIRTY))):
        earlier = None
    if earlier and not earlier.endswith(_DIRTY):
        return earlier
    if _has_uncommitted_changes(top, target):
        return earlier or head + _DIRTY
    return head


def _is_in_branch(top: Path, commit: str) -> bool:
    return try_git(top, "merge-base", "--is-ancestor", "--end-of-options", commit, "HEAD").ok


def _has_uncommitted_changes(top: Path, target: Target) -> bool:
    """Tell whether a tracked file has changed, or the target uses a file that has not been added."""
    if git(target.folder, "status", "--porcelain", "--untracked-files=no", "--", ":/", ":(exclude)dist"):
        return True
    names = git(top, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
    untracked = {top / name for name in names if name}
    if not untracked:
        return False
    used = [content for content in team_files(target).values() if isinstance(content, Path)]
    used += target.configs
    for pattern in ("*.yaml", "requirements*.txt", f"locks/{target.id}"):
        used += target.folder.glob(pattern)
    return any(path.parent.resolve() / path.name in untracked for path in used)
