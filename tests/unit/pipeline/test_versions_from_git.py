"""A project that asks git gets the wheel that `pip wheel .` gives in its checkout."""

import os
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from opbake.guest.protocol import FIXED_TIME
from opbake.guest.steps import wheels
from opbake.host.trees import copy_files
from opbake.lock.format import Requested
from opbake.matrix import load_matrix
from opbake.pipeline.changes import changed_since
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.team_files import local_request, team_files
from tests.support.cli import write_matrix
from tests.support.git import commit_all, git, write_files

SECRET = "t0ken-in-the-past"
DYNAMIC = "project = {name = 'trainer', dynamic = ['version']}\n"
SETUPTOOLS = "build-system = {requires = ['setuptools', '%s'], build-backend = 'setuptools.build_meta'}\n"
PROJECTS = {
    "setuptools-scm": {
        "pyproject.toml": DYNAMIC
        + SETUPTOOLS % "setuptools-scm"
        + "tool.setuptools_scm = {root = '../..', version_file = 'src/trainer/_version.py'}"
    },
    "hatch-vcs": {
        "pyproject.toml": DYNAMIC
        + "build-system = {requires = ['hatchling', 'hatch-vcs'], build-backend = 'hatchling.build'}\n"
        + "tool.hatch.version = {source = 'vcs', raw-options = {search_parent_directories = true}}"
    },
    "versioneer": {
        "pyproject.toml": DYNAMIC
        + SETUPTOOLS % "versioneer"
        + "tool.versioneer = {VCS = 'git', style = 'pep440', tag_prefix = 'v', versionfile_source = 'v.py'}",
        "setup.py": "import setuptools, versioneer\nsetuptools.setup(version=versioneer.get_version())",
    },
}


def make_repository(top, files):
    project = top / "libs/trainer"
    write_files(top, {"old.txt": SECRET, ".gitignore": "_version.py", "README": "one", "shared.json": "{}"})
    write_files(project, files | {"src/trainer/__init__.py": "", "src/trainer/data/a.json": "{}"})
    (project / "src/trainer/shared.json").symlink_to("../../../../shared.json")
    write_matrix(top, cpu={"torch": "2.13.0", "pip": ["./libs/trainer"]})
    commit_all(top)
    git(top, "remote", "add", "origin", f"https://{SECRET}@example.invalid/repository")
    git(top, "tag", "--annotate", f"--message={SECRET}", "v1.2.0")
    return project


def move_on(top):
    """Add a commit and a merged branch."""
    git(top, "checkout", "-b", "side")
    git(top, "rm", "old.txt")
    git(top, "commit", f"--message={SECRET}")
    git(top, "checkout", "-")
    commit_all(top)
    git(top, "merge", "--no-edit", "side")


def contents(folder):
    (path,) = folder.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        return path.name, {name: wheel.read(name) for name in wheel.namelist()}


@pytest.mark.parametrize(
    ("backend", "state", "version"),
    [
        ("setuptools-scm", "tagged", "-1.2.0-"),
        ("setuptools-scm", "later", "-1.2.1.dev3+g"),
        ("setuptools-scm", "dirty", ".d20"),
        ("hatch-vcs", "later", "-1.2.1.dev3+g"),
        ("versioneer", "dirty", "-1.2.0+3.g"),
    ],
)
def test_the_wheel_is_the_one_that_pip_builds(tmp_path, monkeypatch, backend, state, version):
    top, context = tmp_path / "repository", tmp_path / "context"
    project = make_repository(top, PROJECTS[backend])
    if state != "tagged":
        move_on(top)
    if state == "dirty":
        write_files(top, {"README": "two"})
    write_files(project, ["src/trainer/untracked.json"])
    (target,) = load_matrix(top / "matrix.yaml").targets
    copy_files(context, team_files(target))
    monkeypatch.setattr(wheels, "BUILT", context / "built")
    request = local_request(target.local_packages[0], target)
    source = wheels.local_source(request)
    env = {**os.environ, "SOURCE_DATE_EPOCH": str(FIXED_TIME), **wheels.version_variables(request)}
    build = [find_uv_bin(), "build", "--wheel", "--no-build-isolation", "--offline", f"--python={sys.executable}"]
    subprocess.run([*build, f"--out-dir={tmp_path}/ours", source], env=env, check=True)
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-index", f"--wheel-dir={tmp_path}/pips"]
    subprocess.run([*pip, "."], cwd=project, check=True)

    name, files = contents(tmp_path / "ours")
    assert (name, files) == contents(tmp_path / "pips")
    assert version in name
    assert backend == "versioneer" or {"trainer/data/a.json", "trainer/shared.json"} <= files.keys()
    assert not [path for path in context.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert SECRET not in git(source, "cat-file", "--batch-all-objects", "--batch-check") + git(source, "log", "-p")


@pytest.mark.parametrize(
    ("files", "changed"),
    [
        (PROJECTS["setuptools-scm"], ["files"]),
        ({"pyproject.toml": "project = {name = 't', version = '1', dependencies = ['setuptools-scm']}"}, []),
    ],
)
def test_a_commit_or_a_tag_changes_only_a_project_that_asks_git_and_never_its_lock(tmp_path, files, changed):
    def state():
        (target,) = load_matrix(tmp_path / "matrix.yaml").targets
        return Inputs.of(target, None), Requested.by(target)

    make_repository(tmp_path, files)
    first, asked = state()
    git(tmp_path, "checkout", "--detach")
    assert state() == (first, asked)
    assert changed_since(load_matrix(tmp_path / "matrix.yaml"), "v1.2.0") == {}
    commit_all(tmp_path)
    second, _ = state()
    git(tmp_path, "tag", "v1.3.0")
    third, asked_at_last = state()
    assert (second.differences(first), third.differences(second), asked_at_last) == (changed, changed, asked)
    assert changed_since(load_matrix(tmp_path / "matrix.yaml"), "v1.2.0").get("cpu", []) == changed
