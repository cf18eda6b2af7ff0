"""Running opbake as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from opbake.model.platforms import find_platform

COMMAND = [sys.executable, "-m", "opbake"]
# A target that is really built has this platform, so that the tests run on an arm64 machine too.
NATIVE = find_platform(os.uname().machine)


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def opbake(*arguments, cwd=None, env=None):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return Ran(done.returncode, done.stdout, done.stderr)


def write_matrix(folder, **targets):
    defaults = {"base": "debian:bookworm-slim", "deepspeed": "0.20.3", "python": "3.11"}
    path = folder / "matrix.yaml"
    path.write_text(json.dumps({"version": 1, "defaults": defaults, "targets": targets}, indent=1))
    return path


def checks(report):
    """A report's checks, by `id` or `id op`."""
    return {" ".join(filter(None, (check["id"], check["op"]))): check for check in report["checks"]}


def failing(report):
    return {title for title, check in checks(report).items() if check["status"] == "fail"}
