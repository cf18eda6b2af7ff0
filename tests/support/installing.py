"""Programs that only some tests need. Each is installed once, into a cache folder."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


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


def from_debian(name, suite, *packages):
    """Unpack packages with lists of their own, so that the machine's apt never learns of that suite."""
    if not _KEYRING.exists():
        pytest.skip(f"Installing {name} needs Debian's archive keyring.")

    def unpack(folder):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "lists/partial").mkdir(parents=True)
            Path(scratch, "list").write_text(f"deb [signed-by={_KEYRING}] http://deb.debian.org/debian {suite} main\n")
            places = {"Etc::SourceList": "list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": ""}
            apt = ["apt-get", "-qq", *(f"-oDir::{key}={scratch}/{place}" for key, place in places.items())]
            subprocess.run([*apt, "update"], check=True)
            subprocess.run([*apt, "download", *packages], cwd=scratch, check=True)
            for package in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)

    return installed_once(name, unpack)
