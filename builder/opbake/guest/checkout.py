"""A stand-in for a project's git repository, for build backends that ask git for a version or a list of files.

Real git gives the same answers in it as in the checkout. Yet it holds no earlier file, message, author or setting.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

CHECKOUT_FILE = ".opbake-checkout.json"
"""In a project's copy, this holds its Checkout."""

_NOBODY = "opbake <opbake@localhost>"


class Tag(NamedTuple):
    name: str
    commit: int
    date: str
    """Empty for a lightweight tag."""


@dataclass(frozen=True)
class Checkout:
    folder: str
    """The project's place in the repository."""
    tracked: list[str]
    head: str
    """Empty before the first commit."""
    abbreviation: int
    authored: str
    committed: str
    parents: list[list[int]]
    """Commits are known by their numbers here. The last one is HEAD."""
    tags: list[Tag]
    branch: str
    is_shallow: bool
    dirty_on: int
    """The start of today if there are uncommitted changes, as the version then holds the date. Otherwise 0."""


def read_checkout(project: Path) -> Checkout | None:
    file = project / CHECKOUT_FILE
    if not file.is_file():
        return None
    return Checkout(**json.loads(file.read_text(encoding="utf-8")))


def restore_checkout(project: Path, top: Path) -> Path:
    """Return the folder to build. A project that asks git is copied into a stand-in repository at `top`."""
    checkout = read_checkout(project)
    if not checkout:
        return project
    copy = top / checkout.folder
    shutil.copytree(project, copy, symlinks=True, ignore=shutil.ignore_patterns(CHECKOUT_FILE))
    algorithm = "sha256" if len(checkout.head) == 64 else "sha1"
    _git(top, "init", "--quiet", GIT_DEFAULT_HASH=algorithm, GIT_DEFAULT_REF_FORMAT="files")
    _git(copy, "update-index", "--add", "-z", "--stdin", stdin="".join(f"{name}\0" for name in checkout.tracked))
    if checkout.head:
        _write_history(top, checkout, algorithm)
    if checkout.is_shallow:
        (top / ".git/shallow").touch()
    return copy


def _write_history(top: Path, checkout: Checkout, algorithm: str) -> None:
    if checkout.dirty_on:
        # The real change may lie outside the project, so a file that was deleted since the commit stands for it.
        empty = _store(top, "blob", "", algorithm)
        _git(top, "update-index", "--add", "--cacheinfo", f"100644,{empty},.opbake-deleted")
    tree = _git(top, "write-tree")
    _git(top, "update-index", "--force-remove", ".opbake-deleted")
    commits: list[str] = []
    for number, parents in enumerate(checkout.parents):
        authored = committed = f"{number + 1} +0000"
        if number == len(checkout.parents) - 1:
            authored, committed = checkout.authored, checkout.committed
        parent_lines = "".join(f"parent {commits[parent]}\n" for parent in parents)
        text = f"tree {tree}\n{parent_lines}author {_NOBODY} {authored}\ncommitter {_NOBODY} {committed}\n\nStand-in\n"
        commits.append(_store(top, "commit", text, algorithm))
    # A version holds HEAD's real id. git reads the stand-in under that id, as long as an object has that name.
    _write(top / ".git/refs/replace" / checkout.head, f"{commits[-1]}\n".encode())
    _write(_object_file(top, checkout.head), _object_file(top, commits[-1]).read_bytes())
    commits[-1] = checkout.head
    for name, number, date in checkout.tags:
        tagged = commits[number]
        if date:
            text = f"object {tagged}\ntype commit\ntag {name}\ntagger {_NOBODY} {date} +0000\n\nStand-in\n"
            tagged = _store(top, "tag", text, algorithm)
        _write(top / ".git/refs/tags" / name, f"{tagged}\n".encode())
    _write(top / ".git/HEAD", f"{checkout.head}\n".encode())
    if checkout.branch:
        _write(top / ".git/refs/heads" / checkout.branch, f"{checkout.head}\n".encode())
        _git(top, "symbolic-ref", "HEAD", f"refs/heads/{checkout.branch}")
    _git(top, "config", "core.abbrev", str(checkout.abbreviation))


def _store(top: Path, kind: str, text: str, algorithm: str) -> str:
    """Write a loose object and return its id. Starting git for each of many thousand commits would take minutes."""
    body = os.fsencode(text)
    content = f"{kind} {len(body)}\0".encode() + body
    name = hashlib.new(algorithm, content).hexdigest()
    _write(_object_file(top, name), zlib.compress(content))
    return name


def _object_file(top: Path, name: str) -> Path:
    return top / ".git/objects" / name[:2] / name[2:]


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def _git(folder: Path, *arguments: str, stdin: str = "", **variables: str) -> str:
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.check_output(["git", *arguments], cwd=folder, input=os.fsencode(stdin), env=env).decode().strip()
