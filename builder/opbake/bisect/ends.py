"""The two ends of a bisection: a target and its lock at a commit, and in the working tree."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from opbake.host.settings import Settings
from opbake.lock import Lock, LockFolder
from opbake.lock.policy import LockPolicy
from opbake.matrix import Matrix, load_matrix
from opbake.matrix.requirements.projects import ARCHIVE_SUFFIXES
from opbake.model.errors import BadInput
from opbake.model.target import Target
from opbake.pipeline.changes import Commit

_LARGEST_SOURCE = 64 << 20
_NAME_ANOTHER = "Name a commit that has it with --good."


@dataclass(frozen=True)
class End:
    target: Target
    lock: Lock


@contextlib.contextmanager
def read_ends(
    matrix: Matrix, target: Target, ref: str, settings: Settings, note: Callable[[str], None]
) -> Iterator[tuple[End, End]]:
    """Yield the good end and the bad one. The good target's own files exist until the block ends."""

    def end(target: Target, locks: LockFolder, where: str, fix: str) -> End:
        if not locks.path(target).exists():
            raise BadInput("missing-lock", f"{target.id} has no lock {where}.", fix)
        lock = LockPolicy(locks, settings).choose(target, lambda text: note(f"{where}, {text}")).lock
        assert lock
        return End(target, lock)

    commit = Commit.named(matrix.folder, ref, "Run this in a clone, which has the earlier lock.")
    bad = end(target, LockFolder.of(matrix), "in the working tree", "Run `opbake lock`.")
    with commit.files(_may_be_source) as copy:
        earlier = _earlier_matrix(matrix, commit, copy, ref)
        yield end(_same_target(target, matrix, earlier, ref), LockFolder.of(earlier), f"at {ref}", _NAME_ANOTHER), bad


def _may_be_source(path: Path, size: int) -> bool:
    """Leave out weights and data. git knows only the size of a pointer for those that Git LFS holds."""
    size_here = path.stat().st_size if path.is_file() else 0
    return max(size, size_here) <= _LARGEST_SOURCE or path.name.endswith(ARCHIVE_SUFFIXES)


def _earlier_matrix(matrix: Matrix, commit: Commit, copy: Path, ref: str) -> Matrix:
    file = copy / matrix.folder.resolve().relative_to(commit.root) / matrix.path.name
    if not file.exists():
        raise BadInput("no-matrix", f"{matrix.path} does not exist at {ref}.", _NAME_ANOTHER)
    with contextlib.suppress(BadInput):
        return load_matrix(file)
    # It may name a file that git ignores, or one that was left out for its size.
    _link_missing(commit.root, copy)
    try:
        return load_matrix(file)
    except BadInput as error:
        raise BadInput(error.code, f"At {ref}: {error.message}", "Name another commit with --good.") from None


def _link_missing(folder: Path, copy: Path) -> None:
    """Link to whatever a folder of the working tree has, and its copy lacks."""
    for entry in folder.iterdir():
        copied = copy / entry.name
        if entry.name == ".git" or copied.is_symlink():
            continue
        if not copied.exists():
            copied.symlink_to(entry)
        elif entry.is_dir() and copied.is_dir():
            _link_missing(entry, copied)


def _same_target(target: Target, matrix: Matrix, earlier: Matrix, ref: str) -> Target:
    """Find what a target was. A bump on an axis changes its id, but keeps its position."""
    now = [other.id for other in matrix.targets if other.name == target.name]
    before = {other.id: other for other in earlier.targets if other.name == target.name}
    same = before.get(target.id)
    if not same and len(before) == len(now):
        same = list(before.values())[now.index(target.id)]
    if not same:
        raise BadInput("empty-selection", f"The matrix has no target {target.id} at {ref}.", _NAME_ANOTHER)
    if (same.python, same.accelerator, same.platform) != (target.python, target.accelerator, target.platform):
        message = f"{target.id} has another Python, accelerator or platform at {ref}, so the locks cannot be mixed."
        raise BadInput("incomparable-locks", message, "Commit that change by itself, and name that commit with --good.")
    return same
