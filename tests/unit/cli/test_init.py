import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from opbake.cli.starter import project_name
from opbake.matrix import load_matrix
from opbake.matrix.values import image_name
from tests.support.cli import opbake
from tests.support.git import git

ROOT = Path(__file__).parents[3]


def test_one_accelerator_gives_one_target(tmp_path):
    assert opbake("init", "--accel", "NVIDIA", cwd=tmp_path).status == 0
    assert [each["id"] for each in opbake("list", "--json", cwd=tmp_path).json["targets"]] == ["cuda"]


@pytest.mark.parametrize(
    ("before", "after"), [("", "/dist/\n"), ("*.log", "*.log\n/dist/\n"), ("/dist\r\n", "/dist\r\n")]
)
def test_dist_is_ignored_once(tmp_path, before, after):
    (tmp_path / ".gitignore").write_bytes(before.encode())
    opbake("init", cwd=tmp_path)
    assert (tmp_path / ".gitignore").read_bytes() == after.encode()


def test_git_takes_the_teams_dist_folders_and_the_workflows_wheel(tmp_path):
    git(tmp_path, "init")
    (tmp_path / ".gitignore").write_text("*.whl\n")
    for name in ("dist/cpu/report.json", "src/trainer/dist/launch.py", "other.whl"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    opbake("init", "--ci", "github", cwd=tmp_path)
    git(tmp_path, "add", ".")
    added = subprocess.check_output(["git", "ls-files", "*dist*", "*.whl"], cwd=tmp_path, text=True).split()
    assert [Path(name).parent.as_posix() for name in added] == [".github/actions/set-up", "src/trainer/dist"]


@pytest.mark.parametrize(
    ("folder", "pyproject", "name"),
    [
        ("repo", '[project]\nname = "My_Trainer"', "my-trainer"),
        ("repo", '[tool.poetry]\nname = "poet"', "poet"),
        ("LLM Tuning (v2)", "not toml", "llm-tuning-v2"),
        ("repo/images/docker", "[tool.ruff]", "repo-images-docker"),
        ("null", "", "null"),
        ("2024", "", "2024"),
    ],
)
def test_the_images_are_named_after_the_project(tmp_path, folder, pyproject, name):
    (tmp_path / folder).mkdir(parents=True)
    git(tmp_path / Path(folder).parts[0], "init")
    (tmp_path / folder / "pyproject.toml").write_text(pyproject)
    opbake("init", "--accel=cpu", cwd=tmp_path / folder)
    assert load_matrix(tmp_path / folder / "matrix.yaml").targets[0].image == f"localhost/{name}:cpu"


def test_projects_with_names_in_another_script_get_different_valid_names(tmp_path):
    names = {project_name(tmp_path / folder) for folder in ("\u8a13\u7df4", "\u63a8\u8ad6", "---")}
    assert len(set(map(image_name, names))) == 3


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
    install = [find_uv_bin(), "pip", "install", "--offline", "--no-deps", "--python", sys.executable, wheel]
    subprocess.run([*install, "--target", tmp_path / "installed"], check=True)
    script = "import opbake.cli as c; assert 'installed' in c.__file__; c.main()"
    subprocess.run([sys.executable, "-c", script, "render", "-o", "out"], cwd=tmp_path / "installed", check=True)
    assert (tmp_path / "installed/out/cuda/guest/steps/step.sh").is_file()
    subprocess.run([sys.executable, "-c", script, "init", "--ci", "github"], cwd=tmp_path / "installed", check=True)
    with (
        zipfile.ZipFile(wheel) as first,
        zipfile.ZipFile(tmp_path / "installed" / wheel.relative_to(tmp_path)) as second,
    ):
        assert sorted(first.namelist()) == sorted(second.namelist())


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed.")
def test_the_workflows_pass_actionlint_in_a_users_repository(tmp_path):
    git(tmp_path, "init")
    opbake("init", "--ci", "github", cwd=tmp_path)
    assert subprocess.run(["actionlint"], cwd=tmp_path).returncode == 0


def test_computed_is_refused_before_the_build_where_it_needs_a_device(tmp_path):
    ran = opbake("build", "--accel=cuda", "--require=computed", "--json", cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (ran.status, "because of fused_adam" in ran.json["error"]["message"]) == (2, True)


def test_gitlabs_pipeline_installs_opbake_from_where_init_puts_it(tmp_path):
    written = opbake("init", "--ci", "GitLab", "--json", cwd=tmp_path).json["written"]
    assert ".gitlab/opbake/requirements.txt" in (tmp_path / ".gitlab-ci.yml").read_text()
    assert (tmp_path / ".gitlab/opbake/requirements.txt").read_text().splitlines()[-1].removeprefix("./") in written
    assert opbake("init", "--ci", "gitlab", "--json", cwd=tmp_path).json["written"] == []


def test_a_teams_own_gitlab_pipeline_is_kept_and_told_to_include_ours(tmp_path):
    (tmp_path / ".gitlab-ci.yml").write_text("test: {script: pytest}\n")
    assert "`include: .gitlab/opbake/pipeline.yml`" in opbake("init", "--ci", "gitlab", cwd=tmp_path).stderr
    assert (tmp_path / ".gitlab-ci.yml").read_text() == "test: {script: pytest}\n"
    assert "opbake-promote:" in (tmp_path / ".gitlab/opbake/pipeline.yml").read_text()
