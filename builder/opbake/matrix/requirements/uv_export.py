"""Asking uv what a uv.lock holds. It reads only the project's own files, and changes none."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

from opbake.host.process import capture
from opbake.matrix.requirements.formats import UV_LOCK
from opbake.matrix.requirements.pylock import read_pylock
from opbake.matrix.requirements.uv_project import UvProject
from opbake.model.errors import InvalidValue
from opbake.model.packages import Pinned, applies, name_of
from opbake.model.target import Target


def read_uv_lock(project: UvProject, selection: Sequence[str], target: Target) -> dict[str, Pinned | Path]:
    """Return what uv would install on the target. `selection` holds uv's options for extras and groups."""
    entries = read_pylock(_export(project, *selection, "--format=pylock.toml"), project.root / UV_LOCK, target)
    pruned = _export(project, *selection, "--no-hashes", "--prune=torch", "--prune=deepspeed")
    lines = re.findall(r"^[\w.-]+==.*", pruned, re.MULTILINE)
    wanted = {name_of(line) for line in lines if applies(Requirement(line), target.python)}
    for name, entry in entries.items():
        if isinstance(entry, Pinned) and not entry.url and name not in wanted:
            entries[name] = replace(entry, is_wanted=False)
    return entries


def _export(project: UvProject, *options: str) -> str:
    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-cache", "--no-config", "--color=never"]
    command += [f"--directory={project.root}", f"--project={project.folder}", "--no-default-groups", *options]
    finished = capture(command, env={name: value for name, value in os.environ.items() if not name.startswith("UV_")})
    if not finished.ok:
        said = " ".join(finished.stderr.rpartition("error: ")[2].split())[:400] or finished.error_line
        fix = f"Run `uv lock` in {project.root}. If that file is damaged, restore or delete it first."
        if "conflicts" in said:
            fix = "Name only extras and groups that go together."
        raise InvalidValue(f"uv cannot use {UV_LOCK}: {said}", fix)
    return finished.stdout.decode()
