"""Build step: install uv and unearth with pip, each from the first index that has it."""

from __future__ import annotations

import os
import subprocess
import sys

from ..indexes.choosing import Indexes
from ..indexes.serving import serving
from ..protocol import TOOLS, ToolsRequest, hashes_in, run_step

_CONNECTION_SETTINGS = ("PIP_CERT", "PIP_TRUSTED_HOST")


def install_tools(request: ToolsRequest) -> None:
    with serving(Indexes(os.environ, locked=hashes_in(request.requirements))) as server:
        # With a second index, pip would take the highest version from either.
        env = {
            name: value
            for name, value in server.environment().items()
            if name in _CONNECTION_SETTINGS or not name.startswith("PIP_")
        }
        command = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--disable-pip-version-check"]
        command += [f"--index-url={server.url}/whole", f"--target={TOOLS}", "--requirement=/dev/stdin"]
        lines = "\n".join(request.requirements)
        finished = subprocess.run(command, input=lines, text=True, env={**env, "PIP_CONFIG_FILE": os.devnull})
        server.raise_fault()
        finished.check_returncode()


if __name__ == "__main__":
    run_step(install_tools, ToolsRequest)
