"""Writing build contexts, and the bake file that lists them."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from opbake.host.trees import OUTPUT_MARK, copy_files
from opbake.model.target import Target
from opbake.pipeline.team_files import LOCAL_PACKAGES, STEPS_CONTEXT


def write_context(folder: Path, files: Mapping[str, str | Path]) -> None:
    # A file that the team has deleted since an earlier render must not stay in the image.
    for name in (STEPS_CONTEXT, LOCAL_PACKAGES) if (folder / OUTPUT_MARK).exists() else ():
        shutil.rmtree(folder / name, ignore_errors=True)
    copy_files(folder, files)


def bake_file(targets: Iterable[Target]) -> str:
    """The images go to a staging repository, because nothing has looked inside them yet."""
    builds = {
        target.id.replace(".", "_"): {
            "context": target.id,
            "dockerfile": "Containerfile",
            "network": "${NETWORK}",
            "tags": [f"${{STAGING}}:{target.id}"],
        }
        for target in targets
    }
    variables = {"STAGING": {"default": "localhost/opbake-unverified"}, "NETWORK": {"default": "default"}}
    bake = {"variable": variables, "group": {"default": {"targets": list(builds)}}, "target": builds}
    return json.dumps(bake, indent=2) + "\n"
