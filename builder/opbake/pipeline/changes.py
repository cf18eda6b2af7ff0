"""Which targets a change affects: their inputs, now and at an earlier commit. The working tree stays untouched."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from opbake.host.files import MAX_FILE_BYTES
from opbake.host.git import git, repository_of, try_git
from opbake.host.listing import list_files
from opbake.host.trees import hash_of
from opbake.lock import LockFolder
from opbake.matrix import PACKAGED_MATRIX, Matrix, load_matrix
from opbake.model.containerfile import Containerfile
from opbake.model.errors import BadInput
from opbake.model.target import Target
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.team_files import team_sources

_SYMLINK_MODE = "120000"
_INPUT_SUFFIXES = (
    ".json",
    ".hjson",
    ".yaml",
    ".yml",
    ".txt",
    ".in",
    ".lock",
    ".toml",
    ".dockerignore",
    ".containerignore",
)
_OPBAKE_PIN = r"^[^#]*opbake(\.git)?(\[[a-z, ]*\])? *(==|>=|~=|@|= *[\"{]|-[0-9].*\.whl)"
_PIN_FILES = ("*.txt", "*.in", "*.toml", "*.yml", "*.yaml", "*.cfg", "*Makefile", "*Pipfile")
_OPBAKE_WHEELS = ("*.github/actions/set-up/opbake-*.whl", "*.gitlab/opbake/opbake-*.whl")


@dataclass(frozen=True)
class Commit:
    root: Path
    name: str

    @classmethod
    def named(cls, folder: Path, ref: str, without_git: str) -> "Commit":
        """Find the commit that `ref` names. `without_git` is the fix for a folder that is in no repository."""
        root = repository_of(folder)
        if not root:
            message = f"{folder.absolute()} is not in a git repository."
            raise BadInput("not-a-repository", message, without_git)
        named = try_git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if not named.ok:
            fix = "Check the name. A shallow clone must fetch it first: in GitHub Actions, set fetch-depth: 0."
            raise BadInput("unknown-ref", f"The repository has no commit {ref!r}.", fix)
        return cls(root, named.stdout.decode().strip())

    @classmethod
    def find(cls, folder: Path, ref: str) -> "Commit":
        """Find where the branch left `ref`, so that later work on `ref` selects nothing."""
        named = cls.named(folder, ref, "Run this in a clone, or leave out --changed-since.")
        fork = try_git(named.root, "merge-base", "HEAD", named.name).stdout.decode().strip()
        return cls(named.root, fork or named.name)

    def differs_in(self, *paths: str, lines: str = "") -> bool:
        """Tell whether these paths have changed since. With `lines`, only lines that match that pattern count."""
        if lines:
            return bool(git(self.root, "diff", "--name-only", "-i", f"-G{lines}", self.name, "--", *paths))
        changed = git(self.root, "diff", "--name-only", self.name, "--", *paths)
        return bool(changed or git(self.root, "ls-files", "--others", "--exclude-standard", "--", *paths))

    def is_checked_out(self) -> bool:
        """Tell whether this is HEAD, with no change to any tracked file."""
        is_head = git(self.root, "rev-parse", "HEAD") == self.name
        return is_head and not git(self.root, "status", "--porcelain", "--untracked-files=no")

    @contextlib.contextmanager
    def files(self, wanted: Callable[[Path, int], bool]) -> Iterator[Path]:
        """Yield a folder that stands for the repository's root. `wanted` is given each file's path and size."""
        with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
            copy = Path(scratch, "copy").resolve()
            self._export(wanted, copy)
            # All of these files were tracked, whatever a .gitignore says.
            git(copy, "init", "--quiet")
            git(copy, "add", "--force", "--intent-to-add", "--all")
            yield copy

    def _export(self, wanted: Callable[[Path, int], bool], copy: Path) -> None:
        copy.mkdir(parents=True, exist_ok=True)
        names = []
        for entry in filter(None, git(self.root, "ls-tree", "-rlz", self.name).split("\0")):
            details, _, name = entry.partition("\t")
            mode, kind, object_id, size = details.split()
            path = self.root / name
            if kind == "commit" and (path / ".git").exists() and try_git(path, "cat-file", "-e", object_id).ok:
                Commit(path, object_id)._export(wanted, copy / name)
            elif kind == "commit" or mode == _SYMLINK_MODE or wanted(path, int(size)):
                names.append(f"{name}\0")
        with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            git(self.root, "read-tree", "--no-sparse-checkout", self.name, env=env)
            export = ("checkout-index", "-z", "--stdin", f"--prefix={copy}/")
            git(self.root, *export, stdin=os.fsencode("".join(names)), env=env)


def changed_since(matrix: Matrix, ref: str) -> dict[str, list[str]]:
    """Return the inputs that changed, by target id. A target with none is left out."""
    commit = Commit.find(matrix.folder, ref)
    before = _earlier_inputs(matrix, commit)
    has_new_opbake = _has_new_opbake(commit)
    changes = {}
    for target in matrix.targets:
        if target.id not in before:
            changes[target.id] = ["new"]
            continue
        inputs = _inputs(target, matrix)
        if any(package.asks_git for package in target.local_sources) and not commit.is_checked_out():
            inputs = replace(inputs, files="another version")
        if has_new_opbake:
            inputs = replace(inputs, opbake="another version")
        changes[target.id] = inputs.differences(before[target.id])
    # A release tag moves only with an image for each of its platforms.
    changed_tags = {target.release_tag for target in matrix.targets if changes[target.id]}
    selected = [target.id for target in matrix.targets if target.release_tag in changed_tags]
    return {target_id: changes[target_id] or ["other platform"] for target_id in selected}


def _has_new_opbake(commit: Commit) -> bool:
    is_own_repository = (commit.root / "containerfiles/skeleton.j2").is_file()
    if is_own_repository:
        return commit.differs_in("builder/opbake", "containerfiles")
    return commit.differs_in(*_PIN_FILES, lines=_OPBAKE_PIN) or commit.differs_in(*_OPBAKE_WHEELS)


def _inputs(target: Target, matrix: Matrix) -> Inputs:
    """Return a target's inputs, less the files that git ignores. No commit has those, so none can be compared."""
    files = {}
    for folder, source in team_sources(target).items():
        listing = list_files(source, target.folder)
        for name, path in listing.files.items():
            if listing.ignored.isdisjoint(map(str, (name, *PurePosixPath(name).parents))):
                files[f"{folder}/{name}"] = path
    return replace(Inputs.of(target, LockFolder.of(matrix).read(target)), files=hash_of(files))


def _earlier_inputs(matrix: Matrix, commit: Commit) -> dict[str, Inputs]:
    """Return the inputs at the commit. A target that cannot be read as it was is left out, and so counts as new."""
    named = {matrix.path.name, *(path.name for target in matrix.targets for path in target.configs)}
    # A config that a glob matched may be gone by now.
    folders = {path.parent.resolve() for target in matrix.targets for path in target.configs}
    sources = {path for target in matrix.targets for path in _source_paths(target)}

    def matters(path: Path, size: int) -> bool:
        is_input = path.parent.name == "locks" or path.suffix in _INPUT_SUFFIXES or path.name in named
        is_input = is_input or (path.parent in folders and size <= MAX_FILE_BYTES)
        return not sources.isdisjoint((path, *path.parents)) or (is_input and size <= 16 * MAX_FILE_BYTES)

    def copy_of(path: Path) -> Path:
        path = path.parent.resolve() / path.name
        return copy / path.relative_to(commit.root) if path.is_relative_to(commit.root) else path

    inputs = {}
    with commit.files(matters) as copy, contextlib.suppress(BadInput):
        file, folder, here = copy_of(matrix.path), copy_of(matrix.folder.resolve()), copy_of(Path.cwd())
        here.mkdir(parents=True, exist_ok=True)
        # Accelerate looks for a DeepSpeed config in the working directory.
        with contextlib.chdir(here):
            earlier = replace(matrix, folder=folder) if matrix.path == PACKAGED_MATRIX else load_matrix(file)
            for target in earlier.targets:
                with contextlib.suppress(BadInput):
                    inputs[target.id] = _inputs(target, earlier)
    return inputs


def _source_paths(target: Target) -> set[Path]:
    """Return the folders that a target copies, and their files. A link may lead to some that lie elsewhere."""
    paths = set()
    for source in team_sources(target).values():
        paths |= {source.path.resolve(), *list_files(source, target.folder).files.values()}
        if isinstance(source, Containerfile):
            paths.add(source.context.resolve())
    return paths
