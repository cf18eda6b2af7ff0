"""Each target's inputs, now and at an earlier commit."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from opbake.host.files import MAX_FILE_BYTES
from opbake.lock import LockFolder
from opbake.lock.recipe import recipe
from opbake.matrix import PACKAGED_MATRIX, Matrix, load_matrix
from opbake.model.errors import BadInput
from opbake.model.target import Target
from opbake.pipeline.changes.snapshot import Commit
from opbake.pipeline.inputs import Inputs

_PACKAGE, _TEMPLATES = "builder/opbake", "containerfiles"
"""Where a repository that holds opbake itself keeps it."""
_INPUT_SUFFIXES = (".json", ".hjson", ".yaml", ".yml", ".txt", ".in", ".lock")
_OPBAKE_PIN = r"^[^#]*opbake(\.git)?(\[[a-z, ]*\])? *(==|>=|~=|@|= *[\"{])"
_PIN_FILES = ("*.txt", "*.in", "*.toml", "*.yml", "*.yaml", "*.cfg", "*Makefile", "*Pipfile")


def changed_since(matrix: Matrix, ref: str) -> dict[str, list[str]]:
    """By id, the inputs that changed. A target with none is left out."""
    commit = Commit.find(matrix.folder, ref)
    named = {path.name for target in matrix.targets for path in target.configs} | {matrix.path.name}
    own_trees = {each.path for target in matrix.targets for each in target.local_sources}
    own_trees |= {target.containerfile.path.parent for target in matrix.targets if target.containerfile}
    trees = [commit.root / _PACKAGE, commit.root / _TEMPLATES, *(path.resolve() for path in own_trees)]
    ignored = commit.ignored_paths()

    def is_ignored(path: Path) -> bool:
        """No commit has what git ignores, so it cannot have changed since one."""
        return not ignored.isdisjoint((place := path.parent.resolve() / path.name, *place.parents))

    def matters(path: PurePosixPath, size: int) -> bool:
        is_source = any((commit.root / path).is_relative_to(tree) for tree in trees)
        is_input = path.parent.name == "locks" or path.suffix in _INPUT_SUFFIXES or path.name in named
        return is_source or (is_input and size <= 16 * MAX_FILE_BYTES)

    # With no lock, nothing tells which opbake built a target, so it is this one unless its pin has moved.
    repinned = not _holds_opbake(commit.root) and commit.changed_lines(_OPBAKE_PIN, *_PIN_FILES)

    def inputs(target: Target, matrix: Matrix, root: Path) -> Inputs:
        lock = LockFolder.of(matrix).read(target)
        found = Inputs.of(target, lock, without=is_ignored)
        if _holds_opbake(root):
            return found.built_by(recipe(root / _PACKAGE, root / _TEMPLATES, target.accelerator.name))
        if root == commit.root or not (lock or repinned):
            return found
        return found.built_by(lock.recipe if lock else "unknown")

    with commit.files(matters) as copy:
        before = _earlier_inputs(matrix, commit.root, copy, inputs)
    changes = {
        target.id: inputs(target, matrix, commit.root).differences(before[target.id])
        if target.id in before
        else ["new"]
        for target in matrix.targets
    }
    return {name: parts for name, parts in changes.items() if parts}


def _holds_opbake(root: Path) -> bool:
    return (root / _TEMPLATES / "skeleton.j2").is_file() and (root / _PACKAGE).is_dir()


def _earlier_inputs(
    matrix: Matrix, root: Path, copy: Path, inputs: Callable[[Target, Matrix, Path], Inputs]
) -> dict[str, Inputs]:
    """What cannot be read as it was counts as new."""

    def copy_of(path: Path) -> Path:
        path = path.parent.resolve() / path.name
        return copy / path.relative_to(root) if path.is_relative_to(root) else path

    def read() -> Iterator[tuple[str, Inputs]]:
        earlier = replace(matrix, folder=folder) if matrix.path == PACKAGED_MATRIX else load_matrix(file)
        for target in earlier.targets:
            with contextlib.suppress(BadInput):
                yield target.id, inputs(target, earlier, copy)

    file, folder, here = copy_of(matrix.path), copy_of(matrix.folder.resolve()), copy_of(Path.cwd())
    here.mkdir(parents=True, exist_ok=True)
    # Accelerate looks for a DeepSpeed config in the working directory.
    with contextlib.chdir(here), contextlib.suppress(BadInput):
        return dict(read())
    return {}
