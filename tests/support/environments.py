"""Python environments on this machine, for `opbake wheel`."""

import os
import subprocess
import sys

from uv import find_uv_bin

from opbake.guest.indexes.choosing import TORCH_CHANNELS
from opbake.host.settings import Settings
from tests.support.cli import opbake


def uv(*arguments):
    command = [find_uv_bin(), "--quiet", "--no-config", *map(str, arguments)]
    subprocess.run(command, env=Settings.of_machine().host_environment(), check=True)


def packages(environment):
    return next(environment.glob("lib/python3*/site-packages"))


def virtualenv(folder, *, over=None):
    """With `over`, it also sees that environment's packages."""
    uv("venv", "--no-project", f"--python={sys.executable}", folder)
    if over:
        (packages(folder) / "over.pth").write_text(f"{packages(over)}\n")
    return folder


def install(environment, *arguments):
    links = [f"--find-links={link}" for link in Settings.of_machine().find_links]
    uv("pip", "install", f"--python={environment}/bin/python", *links, *arguments)


def with_torch(config, version):
    """It is kept in pytest's cache, as compiled objects are found again only while torch keeps its path."""
    folder = config.cache.mkdir(f"torch-{version}") / "venv"
    if not (folder / "ready").exists():
        virtualenv(folder)
        release, _, channel = version.partition("+")
        is_local = any(any(each.glob(f"torch-{version}-*")) for each in Settings.of_machine().wheel_folders)
        index = (
            [f"--index={os.environ.get('OPBAKE_TORCH_MIRROR', TORCH_CHANNELS)}/{channel}"]
            if channel and not is_local
            else []
        )
        # `===` keeps a local build for the CPU from standing in for the default one.
        install(folder, "--compile-bytecode", *index, f"torch=={version}" if channel else f"torch==={release}")
        (folder / "ready").touch()
    return folder


def snapshot(folder):
    """Every path, and for a file its size and time."""
    return {
        path: (status.st_size, status.st_mtime_ns) if path.is_file() and (status := path.stat()) else None
        for path in folder.rglob("*")
    }


def wheel(environment, output, *options, status=0, env=None):
    ran = opbake("wheel", "--python", environment, "--output", output, "--json", *options, env=os.environ | (env or {}))
    assert ran.status == status, ran.stderr + ran.stdout
    return ran.json
