"""Asking git what it ignores, what it tracks, and what a build backend would learn from it."""

import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opbake.guest.checkout import Checkout, Tag
from opbake.host.process import Finished, capture
from opbake.model.errors import Unavailable

# A hook sets these for its own repository, which may not be the one that is asked about.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_DAY = 24 * 60 * 60


def try_git(folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> Finished:
    """Run git in a folder, without changing its index."""
    if not shutil.which("git"):
        message = f"git is needed to tell which files of {folder.absolute()} are ignored or have changed."
        raise Unavailable("missing-tool", message, "Install git.")
    inherited = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    env = {**inherited, "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **(env or {})}
    return capture(["git", "-C", str(folder), *arguments], stdin=stdin, env=env)


def git(folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
    """Run git and return what it prints. A failure is an error."""
    finished = try_git(folder, *arguments, stdin=stdin, env=env)
    if not finished.ok:
        raise _refusal(folder, finished)
    return os.fsdecode(finished.stdout).removesuffix("\n")


def _refusal(folder: Path, finished: Finished) -> Unavailable:
    foreign = re.search(r"(?:dubious ownership in repository at |unsafe repository \()'(.*)'", finished.stderr)
    if foreign:
        fix = f"If you trust it, run `git config --global --add safe.directory {shlex.quote(foreign[1])}`."
        return Unavailable("git-failed", f"git does not read {foreign[1]}, which belongs to another user.", fix)
    message = f"git cannot read {folder.absolute()}: {finished.error_line}"
    return Unavailable("git-failed", message, "Repair the repository, so that `git status` works there.")


def repository_of(folder: Path) -> Path | None:
    """Return the root of the work tree that holds a folder, if there is one."""
    folder = folder.resolve()
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    if "not a git repository" in try_git(folder, "rev-parse").stderr:
        return None
    return Path(git(folder, "rev-parse", "--show-toplevel"))


@dataclass(frozen=True)
class GitView:
    """What git says about a file or a folder, and all below it. Paths are absolute, with no links among the folders."""

    top: Path | None = None
    """Where the rules come from. None if there are none."""
    ignored: frozenset[Path] = frozenset()
    """An ignored folder stands for all that it holds."""
    tracked: frozenset[Path] = frozenset()
    """The tracked files, and the folders that hold them."""


def ask_git(path: Path, home: Path) -> GitView:
    """Ask about a path. Outside a repository, the .gitignore files from `home` down to it count."""
    folder = path if path.is_dir() else path.parent
    repository = repository_of(folder)
    if repository:
        return _view(repository, path)
    top = home if path.is_relative_to(home) else folder
    if not _gitignore_files(top, folder):
        return GitView()
    return _view_without_repository(top, path)


def ask_git_inside(folder: Path, home: Path) -> GitView:
    """Ask about a folder that the team has named. If git ignores it, only the rules for single names reach into it."""
    view = ask_git(folder, home)
    if not (view.top and folder in view.ignored):
        return view
    rules = [rule for file in _gitignore_files(view.top, folder.parent) for rule in file.read_bytes().splitlines()]
    names = [rule for rule in rules if b"/" not in rule.rstrip(b"/ ") and re.search(rb"\w", rule)]
    return _view_without_repository(folder, folder, b"\n".join(names))


def _gitignore_files(top: Path, folder: Path) -> list[Path]:
    files = [parent / ".gitignore" for parent in (*reversed(folder.parents), folder) if parent.is_relative_to(top)]
    return [file for file in files if file.is_file()]


def _view_without_repository(top: Path, path: Path, more_rules: bytes = b"") -> GitView:
    with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
        git(top, "init", "--quiet", "--bare", "--template=", scratch)
        Path(scratch, "info").mkdir()
        Path(scratch, "info/exclude").write_bytes(more_rules)
        return _view(top, path, {"GIT_DIR": scratch, "GIT_WORK_TREE": str(top)})


def _view(top: Path, path: Path, env: Mapping[str, str] | None = None) -> GitView:
    place = str(path.relative_to(top))
    only = f":(literal){place}"
    names = git(top, "ls-files", "-z", "--", only, env=env).split("\0")
    files = {top / name for name in names if name}
    folders = {parent for folder in {file.parent for file in files} for parent in (folder, *folder.parents)}
    if path != top and not files and try_git(top, "check-ignore", "--quiet", f"./{place}", env=env).ok:
        return GitView(top, frozenset([path]))
    options = ["--porcelain", "-z", "--no-renames", "--ignore-submodules"]
    options += ["--ignored=matching", "--untracked-files=all"]
    states = git(top, "status", *options, "--", only, env=env).split("\0")
    ignored = frozenset(top / state.removeprefix("!! ") for state in states if state.startswith("!! "))
    return GitView(top, ignored, frozenset(files | folders))


def describe_checkout(project: Path, tracked: list[str], *, with_branch: bool) -> Checkout | None:
    """Gather what a version is made from. Return None if the project is in no repository."""
    top = repository_of(project)
    if not top:
        return None
    is_dirty = bool(git(top, "status", "--porcelain", "--untracked-files=no"))
    head, parents, tags = "", [], []
    short, authored, committed = "", "", ""
    if try_git(top, "rev-parse", "--verify", "HEAD").ok:
        shown = git(top, "log", "-1", "--no-show-signature", "--date=raw", "--format=%H,%h,%ad,%cd", "HEAD", "--")
        head, short, authored, committed = shown.split(",")
        lines = git(top, "rev-list", "--date-order", "--reverse", "--parents", "HEAD", "--").splitlines()
        numbers = {line.split()[0]: number for number, line in enumerate(lines)}
        parents = [[numbers[parent] for parent in line.split()[1:]] for line in lines]
        tags = _tags(top, numbers)
    return Checkout(
        folder=str(project.resolve().relative_to(top)),
        tracked=tracked,
        head=head,
        abbreviation=len(short),
        authored=authored,
        committed=committed,
        parents=parents,
        tags=tags,
        branch=git(top, "branch", "--show-current") if with_branch else "",
        is_shallow=git(top, "rev-parse", "--is-shallow-repository") == "true",
        dirty_on=int(time.time()) // _DAY * _DAY if is_dirty else 0,
    )


def _tags(top: Path, numbers: dict[str, int]) -> list[Tag]:
    """List the tags of the numbered commits."""
    fields = "--format=%(refname:strip=2):%(objectname):%(*objectname):%(taggerdate:unix)"
    tags = []
    for line in git(top, "for-each-ref", fields, "refs/tags").splitlines():
        name, own_id, tagged_id, date = line.split(":")
        commit = tagged_id or own_id
        if commit in numbers:
            tags.append(Tag(name, numbers[commit], date))
    return tags
