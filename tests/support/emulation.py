"""A Podman that emulates arm64. QEMU is registered in a user namespace, so the machine's own table stays as it is."""

import contextlib
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, Ran
from tests.support.installing import from_debian

# Its images are kept, so that a second run finds its layers.
STORE = Path.home() / ".cache/opbake-tests/arm64-store"
_MAGIC = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00"
_MASK = r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff"
_SET_UP = """
mount -t tmpfs tmpfs /run
mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
[ -z "$1" ] || printf %s "$1" > /proc/sys/fs/binfmt_misc/register
"""


def qemu_10():
    return from_debian("qemu-10", "trixie", "qemu-user") / "usr/bin/qemu-aarch64"


def qemu_7():
    """Debian 12's, which crashes on `import torch`."""
    return from_debian("qemu-7", "bookworm", "qemu-user-static") / "usr/bin/qemu-aarch64-static"


@dataclass
class Emulating:
    prefix: tuple
    env: dict

    def run(self, *command, cwd="/", **options):
        words = [*self.prefix, "env", f"--chdir={cwd}", *map(str, command)]
        done = subprocess.run(words, env=os.environ | self.env, capture_output=True, text=True, **options)
        print(done.stderr[-6000:])
        return Ran(done.returncode, done.stdout, done.stderr)

    def opbake(self, *arguments, cwd="/"):
        return self.run(*COMMAND, *arguments, cwd=cwd, stdin=subprocess.DEVNULL)

    def derive(self, folder, image, steps):
        """Build on top of an image, with the files in `folder`, and return the new image's id."""
        (folder / "Containerfile").write_text(f"FROM {image}\nUSER 0\n{steps}\nUSER 10001\n")
        built = self.run("podman", "build", "--quiet", "--pull-never", "--platform=linux/arm64", folder)
        assert built.status == 0
        return built.stdout.split()[-1]


@contextlib.contextmanager
def emulating(qemu, folder, store=STORE):
    """With no `qemu`, it has no emulator, whatever the machine has."""
    if os.geteuid() or os.uname().machine != "x86_64":
        pytest.skip("Emulating arm64 needs root on x86-64, and Linux 6.7 or later.")
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{store}"\nrunroot = "/run/store"\n'
    )
    (folder / "containers.conf").write_text(f"""
        [containers]
        default_ulimits = {json.dumps(["nofile=4096:4096", "nproc=4096:4096"])}
        [engine]
        runtime = "runc"
        cgroup_manager = "cgroupfs"
        events_logger = "file"
    """)
    env = {"CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"), "CONTAINERS_CONF": str(folder / "containers.conf")}
    holding = ["unshare", "--user", "--mount", "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        for ids in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{ids}").write_text("0 0 65536")
        machine = Emulating(
            ("nsenter", f"--target={holder.pid}", "--user", "--mount"), env | {"OPBAKE_ENGINE": "podman"}
        )
        rule = f":qemu-aarch64:M::{_MAGIC}:{_MASK}:{qemu}:FPC" if qemu else ""
        assert machine.run("sh", "-ec", _SET_UP, "set-up", rule).status == 0
        yield machine
