"""Hashing and copying a tree of files, in the same way on every machine."""

import hashlib
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from opbake.guest.protocol import FIXED_TIME
from opbake.host.files import sha256_of


def hash_of(files: Mapping[str, str | Path]) -> str:
    """Hash the files' names, contents, links and executable bits, and the names of empty folders."""
    states: list[tuple[str, object]] = []
    for name, content in sorted(files.items()):
        if isinstance(content, str):
            states.append((name, [content]))
        elif content.is_symlink():
            states.append((name, str(content.readlink())))
        elif not content.is_dir():
            states.append((name, (sha256_of(content), _is_executable(content))))
        elif not any(content.iterdir()):
            states.append((name, None))
    return hashlib.sha256(repr(states).encode()).hexdigest()


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)


def copy_files(folder: Path, files: Mapping[str, str | Path]) -> None:
    """Write texts and copy files, with the same modes and times on every machine, as both reach layers."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
            _settle_file(path, 0o644, hashlib.sha256(content.encode()).hexdigest())
        elif content.is_symlink():
            path.symlink_to(content.readlink())
            os.utime(path, (FIXED_TIME, FIXED_TIME), follow_symlinks=False)
        elif content.is_dir():
            path.mkdir(exist_ok=True)
        else:
            shutil.copyfile(content, path)
            _settle_file(path, 0o755 if _is_executable(content) else 0o644, sha256_of(content))
    settle_folders(folder)


def _settle_file(path: Path, mode: int, digest: str) -> None:
    path.chmod(mode)
    # BuildKit takes a file with the same size and time for unchanged, so the time follows from the contents.
    time = FIXED_TIME + int(digest[:7], 16)
    os.utime(path, (time, time))


def settle_folders(root: Path) -> None:
    """Give every folder the same mode and time. Podman 5 counts a mounted folder's time in a step's cache key."""
    for parent, names, _ in os.walk(root):
        for name in names:
            folder = Path(parent, name)
            if not folder.is_symlink():
                folder.chmod(0o755)
                os.utime(folder, (FIXED_TIME, FIXED_TIME))
