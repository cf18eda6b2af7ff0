"""The files that matter to a matrix, as they were at a commit. The working tree and the index stay untouched."""

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from opbake.host.process import capture
from opbake.model.errors import BadInput, Unavailable

_SYMLINK_MODE = b"120000"


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    finished = capture(["git", "-C", str(folder), *arguments], stdin=stdin)
    return finished.stdout if finished.ok else None


@dataclass(frozen=True)
class Commit:
    root: Path
    name: str

    @classmethod
    def find(cls, folder: Path, ref: str) -> "Commit":
        """Where the branch left `ref`, so that later work on `ref` selects nothing."""
        if not shutil.which("git"):
            raise Unavailable("missing-tool", "--changed-since needs git.", "Install it.")
        if not (root := _git(folder, "rev-parse", "--show-toplevel")):
            message = f"{folder.absolute()} is not in a git repository that you own."
            raise BadInput("not-a-repository", message, "Run this in a clone, or leave out --changed-since.")
        if not (named := _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")):
            fix = "Check the name. A shallow clone must fetch it first: in GitHub Actions, set fetch-depth: 0."
            raise BadInput("unknown-ref", f"The repository has no commit {ref!r}.", fix)
        fork = _git(folder, "merge-base", "HEAD", named.decode().strip()) or named
        return cls(Path(os.fsdecode(root.rstrip(b"\n"))), fork.decode().strip())

    def changed_lines(self, pattern: str, *paths: str) -> bool:
        """Whether a line that matches was added or removed since."""
        return bool(_git(self.root, "diff", "--name-only", "-i", f"-G{pattern}", self.name, "--", *paths))

    def ignored_paths(self) -> set[Path]:
        """The files and folders of the working tree that git ignores."""
        listed = _git(self.root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") or b""
        return {self.root / os.fsdecode(name) for name in listed.split(b"\0") if name}

    @contextlib.contextmanager
    def files(self, wanted: Callable[[PurePosixPath, int], bool]) -> Iterator[Path]:
        """A folder that stands for the repository's root. `wanted` is given each file's path and size."""
        chosen = []
        for entry in filter(None, (_git(self.root, "ls-tree", "-rlz", self.name) or b"").split(b"\0")):
            details, _, name = entry.partition(b"\t")
            mode, kind, blob, size = details.split()
            path = PurePosixPath(os.fsdecode(name))
            is_link = mode == _SYMLINK_MODE
            if kind == b"blob" and ".." not in path.parts and (is_link or wanted(path, int(size))):
                chosen.append((is_link, path, blob, int(size), int(mode, 8)))
        # Links come last, so that nothing is written through one.
        chosen.sort()
        blobs = io.BytesIO(_git(self.root, "cat-file", "--batch", stdin=b"".join(e[2] + b"\n" for e in chosen)) or b"")
        with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
            for is_link, path, _, length, permissions in chosen:
                blobs.readline()
                content, copy = blobs.read(length + 1)[:length], Path(scratch, path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                if is_link:
                    copy.symlink_to(os.fsdecode(content))
                else:
                    copy.write_bytes(content)
                    copy.chmod(permissions & 0o777)
            yield Path(scratch)
