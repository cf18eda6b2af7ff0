"""ccache in front of each compiler. Whatever goes wrong with it costs time, and never the build."""

from __future__ import annotations

import hashlib
import http.client
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Mapping, Sequence
from urllib.parse import urlsplit

from ..protocol import note

CACHE_MOUNT = Path("/var/cache/opbake")

_HITS = ("direct_cache_hit", "preprocessed_cache_hit")
_REMOTE_FAULTS = ("remote_storage_error", "remote_storage_timeout", "secondary_storage_error")
_UNREADABLE_ENTRY = re.compile("Failed to (look up|get) result|Incorrect checksum|Bad magic")


def _run(command: Sequence[str], folder: Path, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )


def _answers(url: str) -> bool:
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=5)
    try:
        connection.request("HEAD", address.path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


class CompilerCache:
    """Objects go to the host's cache folder, which opbake serves while it builds, or else to `mount`."""

    def __init__(
        self, compilers: Sequence[str], scratch: Path, mount: Path, env: Mapping[str, str] = os.environ
    ) -> None:
        self._plain_env = env
        self._is_on = bool(shutil.which("ccache"))
        self._stats = scratch / "ccache.stats"
        self._log = scratch / "ccache.log"
        served = os.environ.get("OPBAKE_CACHE_URL", "")
        if not self._is_on:
            note("warning: ccache is not installed where the build runs, so every file is compiled")
        elif served and not _answers(served):
            note("warning: the engine cannot reach this machine's cache folder, so only its own cache is used")
            served = ""
        remote = " ".join([served, os.environ.get("CCACHE_REMOTE_STORAGE", "")]).strip()
        # nvcc and hipcc are only drivers: their own files say nothing of the compilers behind them.
        versions = "".join(_run([compiler, "--version"], Path(), env).stdout for compiler in compilers)
        self._env = {
            **env,
            "CCACHE_DIR": str(scratch / "ccache" if served else mount),
            "CCACHE_REMOTE_STORAGE": remote,
            "CCACHE_SECONDARY_STORAGE": remote,  # Its name before ccache 4.7.
            "CCACHE_COMPILERCHECK": "string:" + hashlib.sha256(versions.encode()).hexdigest(),
            # The compiler's own list of headers spares a miss the extra pass of the preprocessor.
            "CCACHE_DEPEND": "1",
            # Sources are unpacked moments before, and nothing writes to them afterwards.
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
            # Compilers touch gigabytes in small pieces. Huge pages save about a tenth of their time.
            "GLIBC_TUNABLES": env.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"),
            "CCACHE_STATSLOG": str(self._stats),
            "CCACHE_LOGFILE": str(self._log),
        }

    def run(self, command: Sequence[str], folder: Path = Path()) -> subprocess.CompletedProcess[str]:
        if not self._is_on:
            return _run(command, folder, self._plain_env)
        # -MD lists the system's headers too, so that a change to one is a miss.
        listing = ["-MD" if word == "-MMD" else word for word in command]
        if "-MD" not in listing:
            listing += ["-MD", "-MF", listing[listing.index("-o") + 1] + ".d"]
        result = _run(["ccache", *listing], folder, self._env)
        if result.returncode < 0 or (result.returncode and "ccache: error" in result.stdout):
            note("warning: ccache failed, so a file is compiled without it; check CCACHE_REMOTE_STORAGE")
            return _run(command, folder, self._plain_env)
        return result

    def finish(self) -> int:
        """Warn of any fault, and return how many files came from the cache."""
        events = self._stats.read_text().split() if self._stats.exists() else []
        if any(fault in events for fault in _REMOTE_FAULTS):
            note("warning: the remote compiler cache could not be reached, so it was not used")
        if self._log.exists() and _UNREADABLE_ENTRY.search(self._log.read_text(errors="replace")):
            note("warning: the compiler cache held a corrupt entry, so its file was compiled again")
        return sum(map(events.count, _HITS))
