"""opbake away from its checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.git import commit_all, copy_tracked_files

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_init_and_build_work_in_an_empty_folder(builder, route, tmp_path):
    source, empty, programs = tmp_path / "source", tmp_path / "empty", tmp_path / "venv/bin"
    copy_tracked_files(ROOT, source)
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    wanted = f"git+{source.as_uri()}@{commit_all(source)}"
    if route == "wheel":
        subprocess.run([programs / "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, source], check=True)
        wanted = next(tmp_path.glob("opbake-*.whl"))
    subprocess.run([programs / "pip", "install", "--quiet", wanted], check=True)
    shutil.rmtree(source)

    empty.mkdir()
    subprocess.run([programs / "opbake", "init"], cwd=empty, check=True)
    matrix = empty / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("  cpu:", "  full-installed:"))
    subprocess.run([programs / "opbake", "build", "--accel=cpu", f"--engine={builder.name}"], cwd=empty, check=True)
    assert (empty / "dist/full-installed/sbom.cdx.json").is_file()
