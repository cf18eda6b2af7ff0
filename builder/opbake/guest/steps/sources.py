"""Getting the source of a package that has to be built. `opbake lock` runs this too, to hash an extension's."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any, Iterable, Iterator

from ..indexes.choosing import Indexes
from ..protocol import FETCHED_MARK, DownloadRequest, Routes, StepError, hashes_in, name_in, run_step
from .fetch import commit_in, finder_among, git_logins, unpack


@contextlib.contextmanager
def _found(line: str, python: str, routes: Routes | None, *, source_only: bool) -> Iterator[tuple[Any, Any]]:
    """Yield a finder, and its best file for a line of a requirements file. That is None if it has none."""
    requirement = line.partition(" --hash=")[0]
    indexes = Indexes(os.environ, routes, hashes_in([line]), lambda file: not (source_only and file.is_wheel))
    files = [] if "@" in requirement else indexes.files(name_in(line))
    with finder_among(files, no_binary=[":all:"] if source_only else []) as finder:
        finder.target_python.py_ver = tuple(map(int, python.split(".")))
        yield finder, finder.find_best_match(requirement).best


def best_file(line: str, python: str, routes: Routes) -> Any:
    with _found(line, python, routes, source_only=False) as (_, package):
        return package


def download(line: str, python: str, into: Path, routes: Routes | None = None) -> dict[str, object]:
    """Unpack the source, and return what pins it."""
    requirement, *hashes = line.split(" --hash=sha256:")
    with _found(line, python, routes, source_only=True) as (finder, package):
        if not package:
            message = f"No source of {requirement} is on the first index that has that name."
            raise StepError("source-unavailable", message, "Check its name and version, and the order of the indexes.")
        version = package.version or "0"
        if not package.link.is_vcs:
            return {"version": version, "sha256": [unpack(finder, package.link, hashes, into)]}
        try:
            with git_logins(), tempfile.TemporaryDirectory() as downloads:
                finder.download_and_unpack(package.link, into, downloads)
        except Exception as fault:
            fix = "Check the URL and the commit, and that this machine reaches the repository."
            raise StepError("download-failed", f"{requirement} cannot be cloned: {fault}", fix) from None
    return {"version": version, "commit": commit_in(into)}


def must_be_built(name: str, options: Iterable[str]) -> bool:
    """Tell whether the installer's options forbid this package's wheels."""
    spelt = {option.replace("_", "-").lower() for option in options}
    return not spelt.isdisjoint(("--no-binary=:all:", f"--no-binary={name}"))


def project_folder(line: str, source: Path) -> Path:
    """Return the project's folder. A URL may name one inside its repository or archive."""
    return source / line.split(" --hash=")[0].split(" ;")[0].partition("subdirectory=")[2].split("&")[0]


def fetch(request: DownloadRequest) -> None:
    print(FETCHED_MARK + json.dumps(download(request.line, request.python, Path(request.into))), flush=True)


if __name__ == "__main__":
    run_step(fetch, DownloadRequest)
