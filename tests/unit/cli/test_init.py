import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import opbake
from tests.support.git import git

ROOT = Path(__file__).parents[3]


def test_one_accelerator_gives_one_target(tmp_path):
    assert opbake("init", "--accel", "NVIDIA", cwd=tmp_path).status == 0
    assert [each["id"] for each in opbake("list", "--json", cwd=tmp_path).json["targets"]] == ["cuda"]


@pytest.mark.parametrize(
    ("before", "after"), [("", "dist/\n"), ("*.log", "*.log\ndist/\n"), ("/dist\r\n", "/dist\r\n")]
)
def test_dist_is_ignored_once(tmp_path, before, after):
    (tmp_path / ".gitignore").write_bytes(before.encode())
    opbake("init", cwd=tmp_path)
    assert (tmp_path / ".gitignore").read_bytes() == after.encode()


def test_the_workflows_are_our_own_and_overwrite_nothing(tmp_path):
    mine = [tmp_path / "matrix.yaml", tmp_path / ".github/workflows/bump.yml"]
    mine[1].parent.mkdir(parents=True)
    for file in mine:
        file.write_text("mine")
    ran = opbake("init", "--ci", "github", "--json", cwd=tmp_path)
    assert ([file.read_text() for file in mine], len(ran.json["kept"])) == (["mine", "mine"], 2)
    for name in ("workflows/images.yml", "workflows/release.yml", "actions/set-up/action.yml"):
        assert (tmp_path / ".github" / name).read_text() == (ROOT / ".github" / name).read_text()


def test_the_workflows_install_an_opbake_that_works(tmp_path):
    opbake("init", "--ci", "github", cwd=tmp_path)
    wheel = tmp_path / (tmp_path / ".github/actions/set-up/requirements.txt").read_text().splitlines()[-1]
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "installed")
    script = "import opbake.cli as c; assert 'installed' in c.__file__; c.main()"
    subprocess.run([sys.executable, "-c", script, "render", "-o", "out"], cwd=tmp_path / "installed", check=True)
    assert (tmp_path / "installed/out/cuda/guest/steps/step.sh").is_file()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed.")
def test_the_workflows_pass_actionlint_in_a_users_repository(tmp_path):
    git(tmp_path, "init")
    opbake("init", "--ci", "github", cwd=tmp_path)
    assert subprocess.run(["actionlint"], cwd=tmp_path).returncode == 0


def test_computed_is_refused_before_the_build_where_it_needs_a_device(tmp_path):
    ran = opbake("build", "--accel=cuda", "--require=computed", "--json", cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (ran.status, "because of fused_adam" in ran.json["error"]["message"]) == (2, True)
