"""The finetune example's CPU image, and its SIF."""

import os
import shutil
from pathlib import Path

from tests.support.cli import opbake
from tests.support.clusters import apptainer_path

EXAMPLES = Path(__file__).parents[2] / "examples"


def with_apptainer():
    return os.environ | {"PATH": apptainer_path()}


def finetune_sif(folder):
    """Build a copy of the example. Return its report and its SIF."""
    project = shutil.copytree(EXAMPLES / "finetune", folder / "finetune", ignore=shutil.ignore_patterns("dist"))
    ran = opbake("build", "--accel=cpu", "--sif", "--json", cwd=project, env=with_apptainer())
    assert ran.status == 0, ran.stderr
    return ran.json["targets"][0], project / "dist/finetune-cpu/finetune-cpu.sif"
