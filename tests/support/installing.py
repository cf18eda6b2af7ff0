"""Programs that only some tests need. Each is installed once, into a cache folder."""

import shutil
import subprocess
from pathlib import Path

import pytest


def installed_once(name, install):
    folder = Path.home() / ".cache/opbake-tests" / name
    if not (folder / "ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        install(folder)
        (folder / "ready").touch()
    return folder


def from_conda_forge(name, *specs):
    if not shutil.which("micromamba"):
        pytest.skip(f"Installing {name} needs micromamba.")
    create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", *specs]
    return installed_once(name, lambda folder: subprocess.run([*create, f"--prefix={folder}"], check=True))
