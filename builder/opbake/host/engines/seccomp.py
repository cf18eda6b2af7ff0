"""Podman's default seccomp profile denies io_pgetevents, which an async_io that opbake did not compile waits in."""

import json
from pathlib import Path

_CALL = "io_pgetevents"


def allowing_pgetevents(default: Path) -> str:
    """Return the profile in that file, with this one call allowed."""
    profile = json.loads(default.read_bytes())
    for rule in profile["syscalls"]:
        if _CALL in rule["names"]:
            rule["names"].remove(_CALL)
    profile["syscalls"].append({"names": [_CALL], "action": "SCMP_ACT_ALLOW"})
    return json.dumps(profile)
