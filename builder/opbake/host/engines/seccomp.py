"""Podman's default seccomp profile denies a system call without which DeepSpeed's async_io waits forever."""

import hashlib
import json
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from opbake.host import leases

_AIO_CALL = "io_pgetevents"
_ALLOW = "SCMP_ACT_ALLOW"
_VOLUME = "opbake-seccomp"
_EMPTY_IMAGE = "localhost/opbake-empty:1"


def allowing_aio(default: bytes) -> str | None:
    """The profile with that one call allowed, or None if it needs no change."""
    profile = json.loads(default)
    denials = [rule for rule in profile["syscalls"] if _AIO_CALL in rule["names"] and rule["action"] != _ALLOW]
    for rule in denials:
        rule["names"].remove(_AIO_CALL)
    profile["syscalls"].append({"names": [_AIO_CALL], "action": _ALLOW})
    return json.dumps(profile) if denials else None


def install_on_server(podman: Callable[..., str], default: Path) -> tuple[str, str] | None:
    """Returns the changed profile, and its path on the server.

    A remote Podman reads profiles from its own disk. `podman cp` reaches that disk through the mounts of a container,
    which is never started.
    """
    name = leases.new_name(3600)
    with tempfile.TemporaryDirectory(prefix=f"{name}.") as scratch:
        if not podman("images", "--quiet", _EMPTY_IMAGE):
            tarfile.open(f"{scratch}/empty.tar", "w").close()
            podman("import", f"{scratch}/empty.tar", _EMPTY_IMAGE)
        mounts = [f"--volume={default.parent}:/defaults:ro", f"--volume={_VOLUME}:/profiles"]
        podman("create", f"--name={name}", "--network=none", "--pull=never", *mounts, _EMPTY_IMAGE, "none")
        try:
            podman("cp", f"{name}:/defaults/{default.name}", scratch)
            if not (profile := allowing_aio(Path(scratch, default.name).read_bytes())):
                return None
            file = Path(scratch, f"{hashlib.sha256(profile.encode()).hexdigest()[:12]}.json")
            file.write_text(profile)
            podman("cp", str(file), f"{name}:/profiles/")
        finally:
            podman("rm", name)
    return profile, f"{podman('volume', 'inspect', '--format={{.Mountpoint}}', _VOLUME)}/{file.name}"
