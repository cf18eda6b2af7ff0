"""Build step: unpack DeepSpeed's source, without running any of it."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from .steps import TOOLS, Refusal, Request, find_links, run_step, stage

SOURCE = Path("/opt/opbake/source")


def fetch_release(version: str) -> None:
    sys.path.insert(0, str(TOOLS))
    from unearth import PackageFinder

    options: dict[str, Any] = {"no_binary": [":all:"], "trusted_hosts": os.environ.get("PIP_TRUSTED_HOST", "").split()}
    indexes = PackageFinder(index_urls=os.environ.get("PIP_INDEX_URL", "").split(), **options)
    for url in os.environ.get("PIP_EXTRA_INDEX_URL", "").split():
        indexes.add_index_url(url)
    for finder in (PackageFinder(find_links=find_links(), **options), indexes):
        found = finder.find_best_match(f"deepspeed=={version}").best
        if found:
            finder.download_and_unpack(found.link, SOURCE)
            return
    fix = "Check the version under deepspeed:, and that this machine reaches its package index."
    raise Refusal("deepspeed-unavailable", f"No index has the source of DeepSpeed {version}.", fix)


def fetch_commit(url: str, commit: str) -> None:
    def git(*arguments: str) -> bool:
        return subprocess.run(["git", "-C", str(SOURCE), *arguments]).returncode == 0

    os.environ.update(GIT_TERMINAL_PROMPT="0", HOME="/tmp")
    if "NETRC" in os.environ:
        # git has no variable for this file.
        Path("/tmp/.netrc").symlink_to(os.environ["NETRC"])
    SOURCE.mkdir()
    git("init", "--quiet")
    # A server hands out a single commit only by its full name, and not every server does.
    fetched = git("fetch", "--depth=1", "--", url, commit) or git("fetch", "--", url, "+refs/heads/*:refs/all/*")
    if not (fetched and git("checkout", "--quiet", "--detach", commit)):
        fix = "Check git: and ref:, and that this machine reaches the repository."
        raise Refusal("deepspeed-unavailable", f"Cannot get commit {commit} from {url}.", fix)


def refuse_if_older_than(oldest: str) -> None:
    version = (SOURCE / "version.txt").read_text().strip()
    if [int(part) for part in version.split(".")[:3]] < [int(part) for part in oldest.split(".")]:
        message = f"That commit is DeepSpeed {version}, and opbake supports {oldest} and later."
        raise Refusal("deepspeed-too-old", message, "Choose a newer commit.")


def fetch(request: Request) -> None:
    stage("fetching DeepSpeed")
    if request["git"]:
        fetch_commit(request["git"], request["ref"])
        refuse_if_older_than(request["oldest"])
    else:
        fetch_release(request["version"])


if __name__ == "__main__":
    run_step(fetch)
