"""Getting the source of a package that has to be built. `opbake lock` runs this too, to hash an extension's."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ..protocol import DownloadRequest, StepError, run_step
from .fetch import FETCHED_MARK, finders, unpack


def find(line: str, python: str, *, source_only: bool) -> tuple[Any, Any]:
    """The finder and its best file for a line of a requirements file, or two Nones."""
    options = {"no_binary": [":all:"]} if source_only else {}
    for finder in finders([], **options):
        finder.target_python.py_ver = tuple(map(int, python.split(".")))
        best = finder.find_best_match(line.partition(" --hash=")[0]).best
        if best:
            return finder, best
    return None, None


def download(line: str, python: str, into: Path) -> dict[str, Any]:
    """Unpack the source, and return what pins it."""
    requirement, *hashes = line.split(" --hash=sha256:")
    finder, package = find(line, python, source_only=True)
    if not package:
        fix = "Check its name and version, and that the index can be reached."
        raise StepError("source-unavailable", f"No index has the source of {requirement}.", fix)
    version = {"version": package.version or "0"}
    if not package.link.is_vcs:
        return {**version, "sha256": [unpack(finder, package.link, hashes, into)]}
    with tempfile.TemporaryDirectory() as home:
        # git has no variable for the netrc file.
        if "NETRC" in os.environ:
            Path(home, ".netrc").symlink_to(os.environ["NETRC"])
            os.environ["HOME"] = home
        os.environ["GIT_TERMINAL_PROMPT"] = "0"
        try:
            finder.download_and_unpack(package.link, into, home)
        except Exception as fault:
            fix = "Check the URL and the commit, and that this machine reaches the repository."
            raise StepError("download-failed", f"{requirement} cannot be cloned: {fault}", fix) from None
    commit = subprocess.check_output(["git", "-C", str(into), "rev-parse", "HEAD"], text=True).strip()
    return {**version, "commit": commit}


def project_folder(line: str, source: Path) -> Path:
    """A URL may name a folder inside its repository or archive."""
    return source / line.split(" --hash=")[0].split(" ;")[0].partition("subdirectory=")[2].split("&")[0]


def fetch(request: DownloadRequest) -> None:
    print(FETCHED_MARK + json.dumps(download(request.line, request.python, Path(request.into))), flush=True)


if __name__ == "__main__":
    run_step(fetch, DownloadRequest)
