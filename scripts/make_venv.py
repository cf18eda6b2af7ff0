"""Create the checkout's virtualenv. Runs before any dependency is installed, on any Python 3."""

import importlib.util
import os
import shutil
import sys
import venv

from opbake.model.errors import OpbakeError, Unavailable

OLDEST_MINOR = 11


def restart_under_newer_python() -> None:
    for minor in range(OLDEST_MINOR, OLDEST_MINOR + 10):
        python = shutil.which(f"python3.{minor}")
        if python:
            os.execv(python, [python, *sys.argv])
    raise Unavailable(
        "python-too-old",
        f"opbake needs Python 3.{OLDEST_MINOR} or later, and {sys.executable} is 3.{sys.version_info.minor}.",
        "Install a newer Python, or name one: make PYTHON=/path/to/python3",
    )


def create(folder: str) -> None:
    if sys.version_info.minor < OLDEST_MINOR:
        restart_under_newer_python()
    if importlib.util.find_spec("ensurepip") is None:
        from opbake.host.packages import install

        install([f"python3.{sys.version_info.minor}-venv"], because="Python cannot create a virtualenv")
    venv.create(folder, with_pip=True, symlinks=True)


if __name__ == "__main__":
    try:
        create(sys.argv[1])
    except OpbakeError as error:
        print(f"error: {error.message}\n  fix: {error.fix}", file=sys.stderr)
        sys.exit(error.exit_code)
