"""Whether the commands that start a job run. Each is asked for its help, so no job starts."""

from __future__ import annotations

import contextlib
import io
import os
import runpy
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path
from typing import Any, Callable

from ..versions import package_folder
from .distributions import Ask
from .isolation import CannotRun
from .programs import find_program, is_this_python, shebang_of

# Each command, with the package that installs it.
LAUNCHERS = {"deepspeed": "deepspeed", "torchrun": "torch", "accelerate": "accelerate"}
# The `deepspeed` command starts this module on each node.
NODE_LAUNCHER = "deepspeed.launcher.launch"


def find_launchers() -> dict[str, str]:
    """Find the command of each installed package. An entrypoint may put Python's own folder on the PATH later."""
    found = {}
    for name, package in LAUNCHERS.items():
        if package_folder(package):
            beside_python = Path(sysconfig.get_path("scripts"), name)
            found[name] = find_program(name) or (str(beside_python) if beside_python.exists() else name)
    return found


def _help_in_process(run: Callable[..., Any], name: str) -> str:
    sys.argv[:] = [name, "--help"]
    output = io.StringIO()
    try:
        with contextlib.redirect_stdout(output):
            run(name, run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    return output.getvalue()


def _help_of_command(path: str) -> str:
    if not Path(path).is_file():
        raise CannotRun("it is missing")
    words = shebang_of(path)
    interpreter = words[1:] if words and Path(words[0]).name == "env" else words
    # This process has imported torch and DeepSpeed already, which would take a new one seconds.
    if interpreter and is_this_python(interpreter[0]):
        return _help_in_process(runpy.run_path, path)
    asked = subprocess.run([path, "--help"], stdin=subprocess.DEVNULL, capture_output=True)
    if asked.returncode:
        last_line = os.fsdecode(asked.stderr).strip().rpartition("\n")[2]
        raise RuntimeError(last_line or f"it exited {asked.returncode}")
    return os.fsdecode(asked.stdout)


def _require_usage(get_help: Callable[[], str]) -> None:
    if "usage" not in get_help().lower():
        raise RuntimeError("it prints no usage")


def try_launchers(ask: Ask) -> dict[str, Any]:
    helps = {name: partial(_help_of_command, path) for name, path in find_launchers().items()}
    helps[NODE_LAUNCHER] = partial(_help_in_process, runpy.run_module, NODE_LAUNCHER)
    return {name: ask(partial(_require_usage, get_help)) for name, get_help in helps.items()}
