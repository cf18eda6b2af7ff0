"""Build step: unpack DeepSpeed's source, without running any of it. `opbake lock` runs it too."""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..protocol import TOOLS, SourceRequest, StepError, find_links, run_step, stage

FETCHED_MARK = "[opbake:fetched] "


def _session(index_urls: list[str], trusted_hosts: list[str]) -> Any:
    """One that trusts a company's CA as uv does. Python 3.13's strict checks refuse many of them."""
    if not os.environ.get("SSL_CERT_FILE"):
        return None
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import PyPIClient

    context = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    session = PyPIClient(verify=context, trusted_hosts=trusted_hosts)
    session.auth = MultiDomainBasicAuth(index_urls=index_urls)
    atexit.register(session.close)
    return session


def finders(channels: list[str], **options: Any) -> list[Any]:
    """Local files first, so that an index which is down does not matter where they suffice."""
    sys.path.insert(0, str(TOOLS))
    from unearth import PackageFinder

    options["trusted_hosts"] = os.environ.get("PIP_TRUSTED_HOST", "").split()
    indexes = PackageFinder(index_urls=channels or os.environ.get("PIP_INDEX_URL", "").split(), **options)
    urls = [*(source["url"] for source in indexes.sources), *os.environ.get("PIP_EXTRA_INDEX_URL", "").split()]
    indexes = PackageFinder(_session(urls, options["trusted_hosts"]), index_urls=urls, **options)
    # Given no source at all, a finder would turn to PyPI.
    return [PackageFinder(find_links=find_links(), **options), indexes] if find_links() else [indexes]


def fetch_release(version: str, locked: list[str], source: Path) -> str:
    """Return the archive's SHA-256."""
    sources = finders([], no_binary=[":all:"])
    for finder in sources:
        found = finder.find_best_match(f"deepspeed=={version}").best
        if found:
            return unpack(finder, found.link, locked, source)
    if not sources[-1].find_all_packages("deepspeed"):
        fix = "Check the network, and the index's address and login."
        raise StepError("index-unavailable", "The package index cannot be read, or has no DeepSpeed at all.", fix)
    fix = "Check the version, under deepspeed: in a matrix or after --deepspeed."
    raise StepError("deepspeed-unavailable", f"No index has the source of DeepSpeed {version}.", fix)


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
        return hashlib.sha256(archive.read_bytes()).hexdigest()


def fetch_commit(url: str, commit: str, source: Path) -> str:
    """Return the commit's full name."""

    def git(*arguments: str) -> bool:
        return subprocess.run(["git", "-C", str(source), *arguments]).returncode == 0

    os.environ["GIT_TERMINAL_PROMPT"] = "0"
    if "NETRC" in os.environ:
        # git has no variable for this file.
        os.environ["HOME"] = str(source.parent)
        (source.parent / ".netrc").symlink_to(os.environ["NETRC"])
    source.mkdir()
    git("init", "--quiet")
    # A server hands out a single commit only by its full name, and not every server does.
    fetched = git("fetch", "--depth=1", "--", url, commit) or git("fetch", "--", url, "+refs/heads/*:refs/all/*")
    if not (fetched and git("checkout", "--quiet", "--detach", commit)):
        fix = "Check git: and ref:, and that this machine reaches the repository."
        raise StepError("deepspeed-unavailable", f"Cannot get commit {commit} from {url}.", fix)
    return subprocess.check_output(["git", "-C", str(source), "rev-parse", "HEAD"], text=True).strip()


def fetch(request: SourceRequest) -> None:
    stage("fetching DeepSpeed")
    source = Path(request.into)
    found: dict[str, Any] = (
        {"commit": fetch_commit(request.git, request.ref, source)}
        if request.git
        else {"sha256": [fetch_release(request.version, list(request.sha256), source)]}
    )
    version, oldest = (source / "version.txt").read_text().strip(), request.oldest
    if [int(part) for part in version.split(".")[:3]] < [int(part) for part in oldest.split(".")]:
        message = f"That commit is DeepSpeed {version}, and opbake supports {oldest} and later."
        raise StepError("deepspeed-too-old", message, "Choose a newer commit.")
    print(FETCHED_MARK + json.dumps({"version": version, **found}), flush=True)


if __name__ == "__main__":
    run_step(fetch, SourceRequest)
