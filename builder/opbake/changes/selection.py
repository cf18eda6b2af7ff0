"""Each target's inputs, now and at an earlier commit."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from opbake.changes.snapshot import Commit
from opbake.configs import read_settings
from opbake.errors import BadInput
from opbake.locks import Lock
from opbake.matrix import PACKAGED_MATRIX, Matrix, load_matrix
from opbake.recipe import own_recipe, recipe
from opbake.target import Target
from opbake.text import MAX_FILE_BYTES

_PACKAGE, _TEMPLATES = "builder/opbake", "containerfiles"
"""Where a repository that holds opbake itself keeps it."""
_CONFIG_SUFFIXES = (".json", ".hjson", ".yaml", ".yml")
_OPBAKE_PIN = r"^[^#]*opbake(\.git)?(\[[a-z, ]*\])? *(==|>=|~=|@|= *[\"{])"
_PIN_FILES = ("*.txt", "*.in", "*.toml", "*.yml", "*.yaml", "*.cfg", "*Makefile", "*Pipfile")

Inputs = dict[str, object]


def changed_since(matrix: Matrix, ref: str) -> dict[str, list[str]]:
    """By id, the inputs that changed. A target with none is left out."""
    commit = Commit.find(matrix.folder, ref)
    named = {path.name for target in matrix.targets for path in target.configs} | {matrix.path.name}

    def matters(path: PurePosixPath) -> bool:
        is_source = path.is_relative_to(_PACKAGE) or path.is_relative_to(_TEMPLATES)
        return is_source or path.parent.name == "locks" or path.suffix in _CONFIG_SUFFIXES or path.name in named

    with commit.files(matters, 16 * MAX_FILE_BYTES) as copy:
        before = _earlier_inputs(matrix, commit.root, copy)
    repinned = not _holds_opbake(commit.root) and commit.changed_lines(_OPBAKE_PIN, *_PIN_FILES)
    changes = {}
    for target in matrix.targets:
        now, then = _inputs(target, matrix, commit.root), before.get(target.id)
        now["opbake"] = now["opbake"] if _holds_opbake(commit.root) else own_recipe(target.accelerator.name)
        if then and then["opbake"] is None and not repinned:
            # With no lock, nothing tells which opbake built it, and its pin has not moved.
            then["opbake"] = now["opbake"]
        changes[target.id] = [name for name in now if now[name] != then[name]] if then else ["new"]
    return {name: inputs for name, inputs in changes.items() if inputs}


def _holds_opbake(root: Path) -> bool:
    return (root / _TEMPLATES / "skeleton.j2").is_file() and (root / _PACKAGE).is_dir()


def _inputs(target: Target, matrix: Matrix, root: Path) -> Inputs:
    lock: Lock | None = matrix.locks.read(target)
    built_by = recipe(root / _PACKAGE, root / _TEMPLATES, target.accelerator.name) if _holds_opbake(root) else None
    return {
        "matrix": replace(target, configs=()),
        "configs": [read_settings(path) for path in target.configs],
        "lock": lock and lock.model_dump(exclude={"recipe"}),
        "opbake": built_by or (lock and lock.recipe),
    }


def _earlier_inputs(matrix: Matrix, root: Path, copy: Path) -> dict[str, Inputs]:
    """What cannot be read as it was counts as new."""

    def copy_of(path: Path) -> Path:
        path = path.parent.resolve() / path.name
        return copy / path.relative_to(root) if path.is_relative_to(root) else path

    def read() -> Iterator[tuple[str, Inputs]]:
        earlier = replace(matrix, folder=folder) if matrix.path == PACKAGED_MATRIX else load_matrix(file)
        for target in earlier.targets:
            with contextlib.suppress(BadInput):
                yield target.id, _inputs(target, earlier, copy)

    file, folder, here = copy_of(matrix.path), copy_of(matrix.folder.resolve()), copy_of(Path.cwd())
    here.mkdir(parents=True, exist_ok=True)
    # Accelerate looks for a DeepSpeed config in the working directory.
    with contextlib.chdir(here), contextlib.suppress(BadInput):
        return dict(read())
    return {}
