"""The files that matter to a matrix, as they were at a commit. The working tree and the index stay untouched."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from opbake.host.git import git, repository_of, try_git
from opbake.model.errors import BadInput

_SYMLINK_MODE = "120000"


@dataclass(frozen=True)
class Commit:
    root: Path
    name: str

    @classmethod
    def find(cls, folder: Path, ref: str) -> "Commit":
        """Find where the branch left `ref`, so that later work on `ref` selects nothing."""
        root = repository_of(folder)
        if not root:
            message = f"{folder.absolute()} is not in a git repository."
            raise BadInput("not-a-repository", message, "Run this in a clone, or leave out --changed-since.")
        named = try_git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if not named.ok:
            fix = "Check the name. A shallow clone must fetch it first: in GitHub Actions, set fetch-depth: 0."
            raise BadInput("unknown-ref", f"The repository has no commit {ref!r}.", fix)
        fork = try_git(root, "merge-base", "HEAD", named.stdout.decode().strip()).stdout or named.stdout
        return cls(root, fork.decode().strip())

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
