"""The finetune example as a team has it, its CPU image, and its SIF."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.support.cli import opbake
from tests.support.clusters import apptainer_path

EXAMPLES = Path(__file__).parents[2] / "examples"


def with_apptainer():
    return os.environ | {"PATH": apptainer_path()}


def finetune_project(folder):
    """Copy the example to `folder/finetune`, make its uv.lock with the real uv, and return the copy."""
    left_out = shutil.ignore_patterns("dist", "locks", "uv.lock", ".venv")
    project = shutil.copytree(EXAMPLES / "finetune", folder / "finetune", ignore=left_out)
    subprocess.run([find_uv_bin(), "lock", "--quiet", f"--python={sys.executable}"], cwd=project, check=True)
    return project


def finetune_sif(folder):
    """Build a copy of the example. Return its report and its SIF."""
    project = finetune_project(folder)
    ran = opbake("build", "--accel=cpu", "--sif", "--json", cwd=project, env=with_apptainer())
    assert ran.status == 0, ran.stderr
    return ran.json["targets"][0], project / "dist/finetune-cpu/finetune-cpu.sif"
