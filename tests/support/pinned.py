"""A matrix and locks whose versions never move. The project's own are bumped, so no test may rely on theirs."""

import json
from pathlib import Path

from opbake.matrix import load_matrix

PINNED = Path(__file__).parents[1] / "released/0.1.0"
RELEASES = sorted(PINNED.parent.glob("*.*.*"))
TARGETS = {
    target.id: target
    for target in load_matrix(PINNED / "matrix.yaml").targets
    if target.name == target.accelerator.name
}


def released_keys(command):
    """The JSON keys that the release printed, for the commands that need an engine, an index or a registry."""
    return set(json.loads((PINNED / "keys.json").read_text())[command])
