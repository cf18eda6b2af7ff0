"""Cleaning up after a failed or interrupted `podman build`: its working containers, steps and temporary names.

These containers have no labels, but each records the build's secrets. So we mark a build with an unused secret.
This also runs as a script, after opbake has been killed, and so imports nothing of opbake's.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_CONTAINER_STATES = "*-containers/*/userdata/buildah.json"
# Podman saves each step's image under such a name, and drops the name a moment later.
_TEMPORARY_NAME = re.compile(r"docker\.io/library/[0-9a-f]{64}-tmp:latest")


def mark_flag(name: str) -> str:
    return f"--secret=id={name},src={os.devnull}"


def removal_command(storage: Path, runtime: str, name: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, str(storage), runtime, name]


def clean_up(storage: Path, runtime: str, is_wanted: Callable[[str], bool]) -> None:
    """Remove what is left of the builds whose mark is wanted."""
    containers = working_containers(storage, is_wanted)
    if containers:
        _end_steps(containers, runtime)
        _run("podman", "rm", "--force", *containers)
    for _, images in _readable(storage.glob("*-images/images.json")):
        for image in images:
            for name in filter(_TEMPORARY_NAME.fullmatch, image.get("names") or ()):
                _drop_temporary_name(storage, image["id"], name)


def working_containers(storage: Path, is_wanted: Callable[[str], bool]) -> list[str]:
    found = []
    for _, state in _readable(storage.glob(_CONTAINER_STATES)):
        secrets = (state.get("CommonBuildOpts") or {}).get("Secrets") or ()
        if any(is_wanted(secret.removeprefix("id=").partition(",")[0]) for secret in secrets):
            found.append(state["container-id"])
    return found


def _drop_temporary_name(storage: Path, image: str, name: str) -> None:
    """Drop the name, unless a running build may still look it up. The image stays, as a cached step."""
    parent = _run("podman", "image", "inspect", "--format={{.Parent}}", image)
    # A build that is saving an image has a working container, which was made from that image's parent.
    in_use = {state.get("image-id") for _, state in _readable(storage.glob(_CONTAINER_STATES))}
    if not in_use or (parent and parent not in in_use):
        _run("podman", "untag", image, name)


def _end_steps(containers: list[str], runtime: str) -> None:
    """End the steps' processes, which Podman does not know of. A step's host name is its container's short id."""
    for path, config in _readable(Path(os.environ.get("TMPDIR") or "/var/tmp").glob("buildah[0-9]*/config.json")):
        if config.get("hostname") in (container[:12] for container in containers):
            _run(runtime, "delete", "--force", f"buildah-{path.parent.name}")
            # The step's mounts are under it, normally in a namespace that has now gone.
            if path.parent.name not in Path("/proc/self/mounts").read_text():
                shutil.rmtree(path.parent, ignore_errors=True)


def _readable(paths: Iterator[Path]) -> Iterator[tuple[Path, Any]]:
    """Read JSON files, and skip those that other builds are writing or removing."""
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            yield path, json.loads(path.read_bytes())


def _run(*command: str) -> str:
    """Return a command's output. A failure is ignored, as the next build cleans up again."""
    try:
        finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return finished.stdout.decode(errors="replace").strip()


if __name__ == "__main__":
    clean_up(Path(sys.argv[1]), sys.argv[2], lambda mark: mark == sys.argv[3])
