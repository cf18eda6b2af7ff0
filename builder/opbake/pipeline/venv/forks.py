"""Telling whether the DeepSpeed in an environment is the one that `opbake wheel` is about to build."""

import filecmp
import json
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from opbake.model.errors import BadInput
from opbake.model.target import DeepSpeed

_SOURCE_SUFFIXES = (".py", ".c", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_WRITTEN_BY_SETUP = "git_version_info_installed.py"


def installed_commit(installed: Distribution) -> DeepSpeed | None:
    """Return the commit that it was installed from, if that was in git."""
    origin = _origin(installed)
    if origin.get("vcs_info", {}).get("vcs") != "git":
        return None
    return DeepSpeed(git=origin["url"], ref=origin["vcs_info"]["commit_id"])


def refuse_other_code(installed: Distribution, source: Path, built: DeepSpeed) -> None:
    """Stop if the installed code is not that in `source`. A fork may have upstream's very name and version."""
    if _origin(installed).get("dir_info", {}).get("editable"):
        raise _fork(installed, "it is an editable install")
    for file in installed.files or ():
        if file.parts[0] != "deepspeed" or file.suffix not in _SOURCE_SUFFIXES or file.name == _WRITTEN_BY_SETUP:
            continue
        ours, upstream = Path(str(file.locate())), source / file
        if upstream.exists() and ours.exists() and not filecmp.cmp(ours, upstream, shallow=False):
            raise _fork(installed, f"its {file} differs from that of {built}")
        # On ROCm, a build adds translated copies of the kernels' files.
        if not upstream.exists() and file.suffix == ".py":
            raise _fork(installed, f"it has {file}, which {built} does not")


def _origin(installed: Distribution) -> dict[str, Any]:
    return dict(json.loads(installed.read_text("direct_url.json") or "{}"))


def _fork(installed: Distribution, reason: str) -> BadInput:
    message = f"The installed DeepSpeed {installed.version} is a fork, which the wheel would replace: {reason}."
    fix = (
        "To build the fork, commit it and install it with `pip install git+URL@COMMIT`. "
        "To build upstream's release instead, name that with --deepspeed VERSION."
    )
    return BadInput("deepspeed-fork", message, fix)
