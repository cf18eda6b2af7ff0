"""Newer engines than Debian's stable release has. Each is installed into a cache folder, and gets an empty store."""

import contextlib
import os
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from opbake.host import packages
from opbake.pipeline.cache.store import ObjectStore
from tests.support.daemon import private_dockerd
from tests.support.installing import from_conda_forge, from_debian

CHECKOUT = Path(__file__).parents[2]
NOBODY = 65534


@dataclass
class Machine:
    """Runs commands as someone who has that engine. They may write to `folder`."""

    engine: str
    folder: Path
    env: dict
    prefix: tuple = ()

    def run(self, *command, **options):
        options = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        done = subprocess.run([*self.prefix, *map(str, command)], env=os.environ | self.env, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout


@contextlib.contextmanager
def _scratch():
    folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/var/tmp"))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def docker_with_containerd_store():
    if os.geteuid():
        pytest.skip("A newer Docker daemon needs root.")
    programs = from_debian("docker", "sid", "docker.io", "docker-cli", "containerd")
    # The last release whose --iidfile is wrong on this store.
    buildx = from_conda_forge("buildx", "docker-buildx<0.36")
    path = f"{programs}/usr/bin:{programs}/usr/sbin:{buildx}/bin:{os.environ['PATH']}"
    env = {"PATH": path, "OPBAKE_TEST_CONTAINERD_STORE": "1"}
    with _scratch() as folder, private_dockerd(env=os.environ | env) as host:
        yield Machine("docker", folder, env | {"DOCKER_HOST": host})


@contextlib.contextmanager
def rootless_podman(version):
    programs = from_conda_forge(f"podman-{version}", f"podman={version}")
    if not shutil.which("newuidmap"):
        packages.install(["uidmap"], "Rootless Podman needs newuidmap")
    with _scratch() as folder:
        env = _podman_home(folder, programs)
        prefix = () if os.geteuid() else _as_nobody(folder, programs)
        machine = Machine("podman", folder, env, prefix)
        try:
            yield machine
        finally:
            machine.run("podman", "system", "reset", "--force")
            # Podman leaves a process behind that holds its user namespace.
            for pid_file in folder.glob("run/libpod/tmp/pause.pid"):
                os.kill(int(pid_file.read_text()), signal.SIGKILL)


def _podman_home(folder, programs):
    config = folder / ".config/containers"
    for each in (config, folder / "run", folder / "tmp"):
        each.mkdir(parents=True)
    shutil.copy(programs / "etc/containers/policy.json", config)
    (config / "containers.conf").write_text(f"""
        [containers]
        seccomp_profile = "{programs}/share/containers/seccomp.json"
        [network]
        network_config_dir = "{config}/networks"
        [engine]
        conmon_path = ["{programs}/bin/conmon"]
        helper_binaries_dir = ["{programs}/libexec/podman", "{programs}/lib/podman", "{programs}/bin"]
        runtime = "runc"
        cgroup_manager = "cgroupfs"
        events_logger = "file"
    """)
    if (pip := Path.home() / ".config/pip").is_dir():
        shutil.copytree(pip, folder / ".config/pip")
    if (objects := ObjectStore.at(None).folder).is_dir():
        shutil.copytree(objects, folder / ".cache/opbake")
    places = {"HOME": "", "XDG_RUNTIME_DIR": "run", "XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"}
    places |= {"XDG_CACHE_HOME": ".cache", "OPBAKE_CACHE_DIR": ".cache/opbake", "TMPDIR": "tmp"}
    places |= {"CONTAINERS_CONF": ".config/containers/containers.conf", "HYPOTHESIS_STORAGE_DIRECTORY": "tmp"}
    env = {name: str(folder / place) for name, place in places.items()}
    return env | {"PATH": f"{programs}/bin:{os.environ['PATH']}", "USER": "nobody", "LOGNAME": "nobody"}


def _as_nobody(folder, programs):
    """In a mount namespace of its own, `nobody` gets subordinate ids, and sees the folders that it needs."""
    (folder / "subids").write_text("nobody:200000:65536\n")
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], check=True)
    commands = [["mount", "--bind", folder / "subids", f"/etc/{name}"] for name in ("subuid", "subgid")]
    commands += mounts_that_expose({Path(sys.base_prefix), CHECKOUT, Path(sys.prefix), programs}, folder / "aside")
    lines = [shlex.join(map(str, command)) for command in commands]
    lines.append(f'exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@"')
    return ("unshare", "--mount", "sh", "-ec", "\n".join(lines), "as-nobody")


def mounts_that_expose(needed, scratch):
    """A parent that only its owner may enter, such as root's home or `.tox`, is covered by an open one."""
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & stat.S_IXOTH}
    aside = {path: scratch / str(index) for index, path in enumerate(needed) if closed & set(path.parents)}
    commands = [["mount", "--mkdir", "--bind", path, place] for path, place in aside.items()]
    for path in sorted(closed | aside.keys()):
        source = ["--bind", aside[path]] if path in aside else ["--types=tmpfs", "--options=mode=755", "tmpfs"]
        commands.append(["mount", "--mkdir", *source, path])
    return commands + [["umount", place] for place in aside.values()]
