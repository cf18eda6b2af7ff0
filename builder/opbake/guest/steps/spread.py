"""Build step: install packages that are too large for one layer, and spread their files over several folders.

A later stage copies each folder into a layer of its own.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..protocol import FIXED_TIME, WORKSPACE, InstallRequest, note, run_step
from .install import install

SHARES = 16
"""The number of folders, which is fixed before any size is known. Those that are not needed stay empty."""
SHARE_BYTES = 1_900_000_000
# A tar archive adds a header and padding to each file.
_BYTES_PER_ENTRY = 1024


def _paths_under(root: Path) -> set[Path]:
    return {Path(folder, name) for folder, folders, files in os.walk(root) for name in (*folders, *files)}


def _share_out(paths: list[Path]) -> list[list[Path]]:
    """Fill the shares one after another, so that a changed file leaves the shares before its own alone."""
    shares: list[list[Path]] = [[]]
    used = 0
    for path in paths:
        size = path.lstat().st_size + _BYTES_PER_ENTRY
        if used and used + size > SHARE_BYTES and len(shares) < SHARES:
            shares.append([])
            used = 0
        if used <= SHARE_BYTES < used + size:
            note(f"warning: with {path.name}, a layer is larger than 2 GB, and a registry may end its upload")
        shares[-1].append(path)
        used += size
    return shares


def _move(paths: list[Path], share: Path) -> None:
    """Move files into a share. Their folders are made there too, with the same modes."""
    folders: set[Path] = set()
    for path in paths:
        place = path.relative_to(WORKSPACE)
        (share / place.parent).mkdir(parents=True, exist_ok=True)
        folders.update(place.parents)
        if path.is_dir() and not path.is_symlink():
            (share / place).mkdir(exist_ok=True)
            folders.add(place)
        else:
            path.rename(share / place)
    for folder in folders:
        shutil.copymode(WORKSPACE / folder, share / folder)
        os.utime(share / folder, (FIXED_TIME, FIXED_TIME))


def install_and_spread(request: InstallRequest) -> None:
    before = _paths_under(WORKSPACE)
    install(request)
    shares = _share_out(sorted(_paths_under(WORKSPACE) - before))
    for number in range(SHARES):
        (WORKSPACE / f"shares/{number}").mkdir(parents=True)
    for number, paths in enumerate(shares):
        _move(paths, WORKSPACE / f"shares/{number}")


if __name__ == "__main__":
    run_step(install_and_spread, InstallRequest)
