"""Installing a missing tool through the system's package manager. Standard library only: `make` runs it first."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from opbake.host.logs import logged
from opbake.model.errors import Unavailable

_MANAGERS = {
    "apt-get": (["update", "-qq"], ["install", "-y", "-qq", "--no-install-recommends"]),
    "dnf": (["install", "-y"],),
    "zypper": (["--non-interactive", "install"],),
    "pacman": (["-S", "--needed", "--noconfirm"],),
}


def install(packages: Sequence[str], because: str) -> None:
    """Install if `OPBAKE_INSTALL=1` allows it; otherwise fail with the exact command."""
    names = " ".join(packages)
    manager = next(filter(shutil.which, _MANAGERS), None)
    if manager is None:
        raise Unavailable("missing-tool", f"{because}.", f"Install {names} with this system's package manager.")
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    commands = [[*sudo, manager, *arguments] for arguments in _MANAGERS[manager]]
    commands[-1] += packages
    by_hand = " && ".join(map(shlex.join, commands))
    refusal = Unavailable("missing-tool", f"{because}.", f"Run: {by_hand}")
    if os.environ.get("OPBAKE_INSTALL") != "1" or not _has_rights() or not _agreed(because, by_hand):
        raise refusal
    print(f"Installing {names}", file=sys.stderr)
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    # Only the install decides: `update` fails if any one of the machine's sources does.
    for command in commands:
        with logged(command):
            status = subprocess.call(command, stdout=2, env=environment)
    if status != 0:
        raise refusal


def _has_rights() -> bool:
    if os.geteuid() == 0:
        return True
    if shutil.which("sudo") is None:
        return False
    return sys.stdin.isatty() or subprocess.call(["sudo", "-n", "true"], stderr=subprocess.DEVNULL) == 0


def _agreed(because: str, command: str) -> bool:
    if not sys.stdin.isatty():
        return True
    print(f"{because}. Run this?\n  {command}\n[y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
