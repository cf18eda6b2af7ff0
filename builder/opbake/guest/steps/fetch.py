"""Build step: unpack DeepSpeed's source, without running any of it. `opbake lock` runs it too."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterable, Iterator

from ..indexes.choosing import Indexes
from ..indexes.pages import PackageFile, tls_context
from ..indexes.serving import page_of
from ..protocol import FETCHED_MARK, TOOLS, SourceRequest, StepError, run_step, sha256_of, stage


@contextlib.contextmanager
def finder_among(files: Iterable[PackageFile], **options: Any) -> Iterator[Any]:
    """Yield a finder of unearth's that knows these files, and no index."""
    if str(TOOLS) not in sys.path:
        sys.path.insert(0, str(TOOLS))
    from unearth import PackageFinder
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import PyPIClient

    trusted = os.environ.get("PIP_TRUSTED_HOST", "").split()
    session: Any = PyPIClient(verify=tls_context(os.environ), trusted_hosts=trusted)
    session.auth = MultiDomainBasicAuth(prompting=False)
    with session, tempfile.NamedTemporaryFile("w", suffix=".html", encoding="utf-8") as page:
        print(page_of(files), file=page, flush=True)
        yield PackageFinder(session, find_links=[page.name], **options)


def fetch_release(version: str, locked: list[str], source: Path) -> str:
    """Unpack a release, and return its archive's SHA-256."""

    def is_wanted(file: PackageFile) -> bool:
        return not file.is_wheel and f"{file.release}.0".startswith(f"{version}.")

    indexes = Indexes(os.environ, locked={"deepspeed": locked} if locked else {}, suits=is_wanted)
    try:
        files = indexes.files("deepspeed")
    except StepError:
        # An index that is down does not matter where a local archive will do.
        files = list(filter(is_wanted, indexes.local_files("deepspeed")))
        if not files:
            raise
    with finder_among(files, no_binary=[":all:"]) as finder:
        found = finder.find_best_match(f"deepspeed=={version}").best
        if found:
            return unpack(finder, found.link, locked, source)
    if not files:
        fix = "Check the index's address and login, or put DeepSpeed's source in a folder that PIP_FIND_LINKS names."
        raise StepError("index-unavailable", "No package index has DeepSpeed at all.", fix)
    fix = "Check the version, under deepspeed: in a matrix or after --deepspeed."
    message = f"The first index that has DeepSpeed lacks the source of {version}."
    raise StepError("deepspeed-unavailable", message, fix)


def unpack(finder: Any, link: Any, locked: list[str], source: Path) -> str:
    from unearth import HashMismatchError

    with tempfile.TemporaryDirectory() as downloads:
        try:
            finder.download_and_unpack(link, source, downloads, hashes={"sha256": locked} if locked else None)
        except HashMismatchError:
            message = f"{link.filename} does not have the hash that {'the lock' if locked else 'its index'} gives."
            fix = "The download was cut off or changed. Try again, and if it happens again, check the index or mirror."
            raise StepError("hash-mismatch", message, fix) from None
        except Exception as fault:
            # Its HTTP library, and so its errors, differ between the versions that each Python gets.
            message = f"{link.filename} cannot be downloaded: {type(fault).__name__}: {fault}"
            raise StepError("download-failed", message, "Check the network and the index, and try again.") from None
        archive = link.file_path if link.is_file else Path(downloads, link.filename)
        return sha256_of(archive)


@contextlib.contextmanager
def git_logins() -> Iterator[None]:
    """Let git use the build's netrc file, for which it has no variable, and never ask for a password."""
    os.environ["GIT_TERMINAL_PROMPT"] = "0"
    with tempfile.TemporaryDirectory() as home:
        if "NETRC" in os.environ:
            # git also finds its settings and its stored logins there.
            linked = {entry.name: entry for entry in Path.home().glob("*")}
            linked[".netrc"] = Path(os.environ["NETRC"])
            for name, entry in linked.items():
                Path(home, name).symlink_to(entry)
            os.environ["HOME"] = home
        yield


def commit_in(source: Path) -> str:
    return subprocess.check_output(["git", "-C", str(source), "rev-parse", "HEAD"], text=True).strip()


def fetch_commit(url: str, commit: str, source: Path) -> str:
    """Check out a commit, and return its full name."""

    def git(*arguments: str) -> bool:
        return subprocess.run(["git", "-C", str(source), *arguments]).returncode == 0

    source.mkdir()
    git("init", "--quiet")
    with git_logins():
        # A server hands out a single commit only by its full name, and not every server does.
        fetched = git("fetch", "--depth=1", "--", url, commit) or git("fetch", "--", url, "+refs/heads/*:refs/all/*")
    if not (fetched and git("checkout", "--quiet", "--detach", commit)):
        fix = "Check git: and ref:, and that this machine reaches the repository."
        raise StepError("deepspeed-unavailable", f"Cannot get commit {commit} from {url}.", fix)
    return commit_in(source)


def fetch(request: SourceRequest) -> None:
    stage("fetching DeepSpeed")
    source = Path(request.into)
    pin: dict[str, object]
    if request.git:
        pin = {"commit": fetch_commit(request.git, request.ref, source)}
    else:
        pin = {"sha256": [fetch_release(request.version, list(request.sha256), source)]}
    version, oldest = (source / "version.txt").read_text().strip(), request.oldest
    if [int(part) for part in version.split(".")[:3]] < [int(part) for part in oldest.split(".")]:
        message = f"That commit is DeepSpeed {version}, and opbake supports {oldest} and later."
        raise StepError("deepspeed-too-old", message, "Choose a newer commit.")
    print(FETCHED_MARK + json.dumps({"version": version, **pin}), flush=True)


if __name__ == "__main__":
    run_step(fetch, SourceRequest)
