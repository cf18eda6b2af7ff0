"""Asking uv what a uv.lock holds. It reads only the project's own files, and changes none.

The export is a requirements file. For a pylock.toml, uv would download each file whose index gave no hash.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from opbake.host.files import logical_lines
from opbake.host.process import capture
from opbake.matrix.requirements.formats import UV_LOCK
from opbake.matrix.requirements.pylock import as_taken, check_environment
from opbake.matrix.requirements.uv_project import UvProject
from opbake.model.errors import InvalidValue
from opbake.model.packages import Pinned, exact_version, name_of
from opbake.model.target import Target

_NAMED = re.compile(r"[\w.-]+(==| @ )")


def read_uv_lock(project: UvProject, selection: Sequence[str], target: Target) -> dict[str, Pinned | Path]:
    """Return what uv would install on the target. `selection` holds uv's options for extras and groups."""
    metadata = json.loads(_ask_uv(project, "workspace", "metadata"))
    check_environment(SpecifierSet(metadata["requires_python"]), project.environments(), UV_LOCK, target)
    nodes = [node for node in metadata["resolution"].values() if node["kind"] == "package"]
    indexes = {(node["name"], node.get("version")): _index_of(node) for node in nodes}
    names = {Path(place).resolve(): node["name"] for node in nodes for place in _places_of(node)}
    pruned = _export(project, [*selection, "--prune=torch", "--prune=deepspeed", "--no-hashes"], target)
    wanted = {name_of(text) for text, _ in pruned if _NAMED.match(text)}
    entries: dict[str, Pinned | Path] = {}
    for text, hashes in _export(project, selection, target):
        if _NAMED.match(text):
            requirement, name = Requirement(text), name_of(text)
            version = exact_version(requirement)
            pin = Pinned(UV_LOCK, version, requirement.url or "", hashes, indexes.get((name, version), ""))
            entries[name] = replace(pin, is_wanted=name in wanted)
        else:
            path = (project.root / re.sub("^(-e )?(file://)?", "", unquote(text))).resolve()
            entries[names[path]] = path
    return as_taken(entries)


def _index_of(node: dict[str, Any]) -> str:
    registry = node["source"].get("registry", {})
    return Path(registry["path"]).resolve().as_uri() if "path" in registry else str(registry.get("url", ""))


def _places_of(node: dict[str, Any]) -> list[str]:
    return [node["source"][kind] for kind in ("editable", "directory", "path") if kind in node["source"]]


def _export(project: UvProject, options: Sequence[str], target: Target) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the requirement or the path, and the hashes, of each package that applies to the target."""
    for _, line in logical_lines(_ask_uv(project, "export", "--no-default-groups", "--no-annotate", *options)):
        text, _, marker = line.partition(" --hash=")[0].strip().partition(" ; ")
        if not marker or Marker(marker).evaluate(target.markers):
            yield text, tuple(sorted(re.findall(r"--hash=sha256:(\w+)", line)))


def _ask_uv(project: UvProject, *arguments: str) -> str:
    command = [find_uv_bin(), *arguments, "--frozen", "--offline", "--no-cache", "--no-config", "--color=never"]
    command += [f"--directory={project.root}", f"--project={project.folder}"]
    finished = capture(command, env={name: value for name, value in os.environ.items() if not name.startswith("UV_")})
    if not finished.ok:
        said = " ".join(finished.stderr.rpartition("error: ")[2].split())[:400] or finished.error_line
        fix = f"Run `uv lock` in {project.root}. If that file is damaged, restore or delete it first."
        if "conflicts" in said:
            fix = "Name only extras and groups that go together."
        raise InvalidValue(f"uv cannot use {UV_LOCK}: {said}", fix)
    return finished.stdout.decode()
