"""The output of `uv export`, as a requirements file."""

from pathlib import Path

import pytest

from opbake.lock.team_pins import departures
from tests.support.index import standin_torch, standin_wheel
from tests.support.uv_projects import lock_of, target_with, versions

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("label", ["", "+cu130"])
def test_the_output_of_uv_export_locks_for_the_cpu(index, team, uv, label):
    standin_torch(index.folder, f"2.12.0{label}", "sympy", "nvidia-nccl-cu13==2.30", "triton==3.7")
    standin_wheel(index.folder, "torchvision", f"0.27.0{label}", "torch==2.12.0")
    standin_wheel(index.folder / "cpu", "torchvision", "0.27.0+cpu", "torch==2.12.0")
    team("torchvision", "tabulate", more="")
    Path("requirements.txt").write_text(uv("export", "--emit-index-url"))
    target = target_with("-r requirements.txt")
    lock = lock_of(target)
    assert versions(lock, "torchvision", "tabulate", "triton", "nvidia-nccl-cu13") == [
        "0.27.0+cpu",
        "0.8.10",
        None,
        None,
    ]
    assert "2 of torch's libraries" in departures(target, lock)[0]


def test_the_output_of_uv_export_brings_the_projects_overrides(index, team, uv):
    standin_wheel(index.folder, "strict", "1.0", "tabulate>=0.9")
    team("strict", more="[tool.uv]\noverride-dependencies = ['tabulate<0.9']")
    Path("requirements.txt").write_text(uv("export"))
    assert versions(lock_of(target_with("-r requirements.txt")), "tabulate") == ["0.8.10"]
