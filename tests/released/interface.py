"""What programs can rely on: commands, flags, exit codes and JSON keys.

To pin a release, run this file with that release's Python in its fixture folder, and save the output as interface.json.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from opbake.cli import app

# Each runs in a copy of the fixture folder, with no engine and no network.
CALLS = (
    "init --matrix new.yaml",
    "init",
    "list",
    "list --target absent",
    "list --matrix broken.yaml",
    "render -o out --locked --target cpu --target cuda",
    "render -o out --locked --accel rocm",
    "build --accel cpu --engine docker",
    "ops zero2.json",
    "ops zero2.json --accel cpu",
    "ops lamb.json --accel cpu",
    "explain train.log",
    "diff report.json report.json",
    "diff report.json local-report.json",
    "promote local-report.json",
    "verify --python PYTHON",
    "doctor --python PYTHON",
    "cache --prune --cache-dir cache",
    "schema",
)


def key_paths(value, prefix=""):
    """Every key with the type of its value, as in `targets[].id: str`. A null says nothing of its type."""
    if isinstance(value, dict):
        return {path for key, child in value.items() for path in key_paths(child, f"{prefix}.{key}".lstrip("."))}
    if isinstance(value, list):
        return {prefix, *(path for child in value for path in key_paths(child, f"{prefix}[]"))}
    return {prefix} if value is None else {prefix, f"{prefix}: {type(value).__name__}"}


def flags():
    """Each command's flags and their fixed choices, as its help lists them."""

    def listed(*command):
        printed = subprocess.check_output([sys.executable, "-m", "opbake", *command, "--help"], text=True)
        options = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)(?: [<\[](\S+\|\S+)[>\]])?", printed, re.MULTILINE)
        choices = [f"{names} {choice}" for names, among in options if among for choice in among.split("|")]
        return [*(name for names, _ in options for name in names.split(", ")), *choices]

    return {"": listed()} | {command.name: listed(command.name) for command in app.registered_commands}


def call(line, folder):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "project"))
        command = [sys.executable, "-m", "opbake", *line.replace("PYTHON", sys.executable).split(), "--json"]
        done = subprocess.run(command, cwd=copy, env={"PATH": scratch, "HOME": scratch}, capture_output=True)
    printed = json.loads(done.stdout)
    keys = printed.keys() if line == "schema" else key_paths(printed)
    return {"exit": done.returncode, "error": printed.get("error", {}).get("code"), "keys": sorted(keys)}


if __name__ == "__main__":
    print(json.dumps({"flags": flags(), "calls": {line: call(line, Path()) for line in CALLS}}, indent=1))
