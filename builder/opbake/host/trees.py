"""The team's own files that go into a build: which they are, their hash, and copies of them."""

import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from opbake.guest.protocol import FIXED_TIME
from opbake.host.files import read_text, sha256_of
from opbake.model.errors import BadInput

MAX_FILES = 100_000
OUTPUT_MARK = ".opbake-output"
"""A folder with this file in it holds opbake's own output, which must not become its input."""

_IGNORE_FILES = (".containerignore", ".dockerignore")
_NEVER_COPIED = re.compile(
    r"\.git|docker-bake\.json|__pycache__|\.(tox|nox|mypy_cache|pytest_cache|ruff_cache)|.*\.egg-info"
)


class _IgnoreRules:
    """The rules of .dockerignore: patterns start at the root, and the last one that matches decides."""

    def __init__(self, text: str) -> None:
        from docker.utils.fnmatch import translate

        lines = [line.strip() for line in text.split("\n") if line.strip() and not line.startswith("#")]
        patterns = [
            (line.startswith("!"), os.path.normpath(line.removeprefix("!").strip()).lstrip("/")) for line in lines
        ]
        self._rules = [(keeps, re.compile(translate(pattern))) for keeps, pattern in reversed(patterns)]
        self.has_exceptions = any(keeps for keeps, _ in patterns)

    def ignores(self, path: Path) -> bool:
        names = [str(each) for each in (path, *path.parents[:-1])]
        return next((not keeps for keeps, rule in self._rules if any(map(rule.match, names))), False)


def files_of(root: Path, ignore_files: Sequence[Path] = ()) -> dict[str, Path]:
    """By their paths from `root`, folders included. For a single file, that path is empty."""
    if not root.is_dir():
        return {"": root.resolve()}
    candidates = (*ignore_files, *(root / name for name in _IGNORE_FILES))
    rules = _IgnoreRules(next((read_text(path) for path in candidates if path.is_file()), ""))
    files = {}
    for path in _walk(root, root, rules):
        files[str(path.relative_to(root))] = path
        if len(files) > MAX_FILES:
            message = f"{root} has more than {MAX_FILES:,} files to copy into the build."
            raise BadInput("context-too-large", message, "List what the image does not need in a .dockerignore there.")
    return files


def _walk(folder: Path, root: Path, rules: _IgnoreRules) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        mode = path.lstat().st_mode
        if _NEVER_COPIED.fullmatch(path.name) or not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            continue
        is_ignored = rules.ignores(path.relative_to(root))
        if not stat.S_ISDIR(mode):
            yield from () if is_ignored else (path,)
        elif not (is_ignored and not rules.has_exceptions) and not _is_generated(path):
            inside = list(_walk(path, root, rules))
            # A folder that held only what is left out, as dist/ does, goes too.
            yield from (path, *inside) if inside or not (is_ignored or any(path.iterdir())) else ()


def _is_generated(folder: Path) -> bool:
    is_evidence = folder.parent.name == "dist" and (folder.name == "verify" or any(folder.glob("*.log")))
    return is_evidence or (folder / OUTPUT_MARK).exists() or (folder / "pyvenv.cfg").exists()


def hash_of(files: Mapping[str, Path]) -> str:
    """Of what git would record: names, contents, links and the executable bit."""

    def state(path: Path) -> object:
        return str(path.readlink()) if path.is_symlink() else (sha256_of(path), _is_executable(path))

    states = [(name, state(path)) for name, path in sorted(files.items()) if path.is_symlink() or not path.is_dir()]
    return hashlib.sha256(repr(states).encode()).hexdigest()


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)


def copy_files(folder: Path, files: Mapping[str, str | Path]) -> None:
    """Write texts and copy files, with the same modes and times on every machine, as both reach layers."""
    paths = {folder / name: content for name, content in files.items()}
    for parent in {path.parent for path in paths}:
        parent.mkdir(parents=True, exist_ok=True)
    for path, content in paths.items():
        if isinstance(content, str):
            path.write_bytes(content.encode())
        elif content.is_symlink():
            path.symlink_to(content.readlink())
            os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)
            continue
        elif content.is_dir():
            path.mkdir(exist_ok=True)
            continue
        else:
            shutil.copyfile(content, path)
        path.chmod(0o755 if isinstance(content, Path) and _is_executable(content) else 0o644)
        # BuildKit takes a file with the same size and time for unchanged, so the time follows from the contents.
        digest = hashlib.sha256(content.encode()).hexdigest() if isinstance(content, str) else sha256_of(content)
        time = FIXED_TIME + int(digest[:7], 16)
        os.utime(path, (time, time))
    settle_folders(folder)


def settle_folders(root: Path) -> None:
    """Podman 5 counts the time of a mounted folder in a step's cache key."""
    for folder in (Path(parent, name) for parent, names, _ in os.walk(root) for name in names):
        if folder.is_symlink():
            continue
        folder.chmod(0o755)
        os.utime(folder, (FIXED_TIME, FIXED_TIME))
