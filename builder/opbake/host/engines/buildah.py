"""Cleaning up after a failed or interrupted `podman build`: its working containers, and a step that still runs.

These containers have no labels, but each records the build's secrets. So we mark a build with an unused secret.
This also runs as a script, after opbake has been killed, and so imports nothing of opbake's.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def mark_flag(name: str, any_file: Path) -> str:
    return f"--secret=id={name},src={any_file}"


def removal_command(storage: Path, runtime: str, name: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, str(storage), runtime, name]


def _readable(paths: Iterator[Path]) -> Iterator[tuple[Path, Any]]:
    """Skips the files that other builds are writing or removing."""
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            yield path, json.loads(path.read_bytes())


def working_containers(storage: Path, is_wanted: Callable[[str], bool]) -> list[str]:
    found = []
    for _, state in _readable(storage.glob("*-containers/*/userdata/buildah.json")):
        secrets = (state.get("CommonBuildOpts") or {}).get("Secrets") or ()
        if any(is_wanted(secret.removeprefix("id=").partition(",")[0]) for secret in secrets):
            found.append(state["container-id"])
    return found


def remove_working_containers(storage: Path, runtime: str, is_wanted: Callable[[str], bool]) -> None:
    if containers := working_containers(storage, is_wanted):
        _end_steps(containers, runtime)
        _run("podman", "rm", "--force", *containers)


def _end_steps(containers: list[str], runtime: str) -> None:
    """Podman does not know of a step's process. Its bundle has the container's short id for a host name."""
    for path, config in _readable(Path(os.environ.get("TMPDIR") or "/var/tmp").glob("buildah[0-9]*/config.json")):
        if config.get("hostname") in (container[:12] for container in containers):
            _run(runtime, "delete", "--force", f"buildah-{path.parent.name}")
            # The step's mounts are under it, normally in a namespace that has now gone.
            if path.parent.name not in Path("/proc/self/mounts").read_text():
                shutil.rmtree(path.parent, ignore_errors=True)


def _run(*command: str) -> None:
    """What cannot be removed now is tried again by the next run."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300, check=False)


if __name__ == "__main__":
    remove_working_containers(Path(sys.argv[1]), sys.argv[2], sys.argv[3].__eq__)
