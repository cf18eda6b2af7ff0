"""`list --changed-since` in real repositories: a copy of this one, and a user's own."""

import shutil
from pathlib import Path

import pytest

from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all, git
from tests.support.pinned import PINNED

ROOT = Path(__file__).parents[3]
EVERY = {"cuda", "rocm", "gaudi", "cpu"}


def changed(folder, ref="HEAD", *options):
    ran = opbake("list", "--changed-since", ref, "--json", *options, cwd=folder)
    assert ran.status == 0, ran.stderr
    return {target["id"]: target["changed"] for target in ran.json["targets"]}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def copy_pinned(folder):
    """The four targets that are named after their accelerators."""
    shutil.copytree(PINNED / "locks", folder / "locks", ignore=shutil.ignore_patterns("team"))
    (folder / "matrix.yaml").write_text((PINNED / "matrix.yaml").read_text().partition("  team:")[0])


@pytest.fixture
def ours(tmp_path):
    for name in ("builder", "containerfiles"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "README.md", tmp_path)
    copy_pinned(tmp_path)
    commit_all(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("file", "old", "new", "selected"),
    [
        ("README.md", "opbake", "Opbake", set()),
        ("matrix.yaml", "# MI200 and MI300", "# AMD", set()),
        ("matrix.yaml", '"9.0+PTX"', "compute_90", set()),
        ("matrix.yaml", "gfx90a, ", "", {"rocm"}),
        ("containerfiles/rocm.j2", "mkdir -p", "mkdir", EVERY),
        ("locks/cpu", '"version": "2.13.0+cpu"', '"version": "2.13.1+cpu"', {"cpu"}),
        ("builder/opbake/__init__.py", "__version__", "VERSION", EVERY),
        ("matrix.yaml", '"0.20.3"', '"0.20.2"', EVERY),
    ],
)
@pytest.mark.slow
def test_a_change_selects_what_it_affects(ours, file, old, new, selected):
    edit(ours / file, old, new)
    assert changed(ours).keys() == selected


def test_later_work_on_the_other_branch_selects_nothing(ours):
    git(ours, "branch", "feature")
    edit(ours / "matrix.yaml", "gfx90a, ", "")
    later = commit_all(ours)
    git(ours, "checkout", "feature")
    assert changed(ours, later) == {}


def test_a_config_counts_with_the_file_that_it_names(tmp_path):
    images = tmp_path / "images"
    images.mkdir()
    write_matrix(images, cpu={"torch": "2.13.0", "configs": ["run.yaml"]}, cuda={"torch": "2.14.1"})
    (images / "run.yaml").write_text("distributed_type: DEEPSPEED\ndeepspeed_config: {deepspeed_config_file: ds.json}")
    (images / "ds.json").write_text('{"zero_optimization": {"stage": 2}}')
    commit_all(tmp_path)
    (images / "ds.json").write_text('{\n  // ZeRO\n  "zero_optimization": {"stage": 2},\n}')
    assert changed(images) == {}
    edit(images / "ds.json", "2", "3")
    assert changed(tmp_path, "HEAD", "--matrix", "images/matrix.yaml") == {"cpu": ["configs"]}


@pytest.mark.parametrize(
    ("file", "old", "new", "parts"),
    [
        ("requirements.txt", "0.0.9", "0.1.0", ["opbake"]),
        ("requirements.txt", "six", "rich", None),
        (".github/actions/set-up/requirements.txt", "0.0.9", "0.1.0", ["opbake"]),
        (".github/actions/set-up/opbake-0.0.9-py3-none-any.whl", "old", "new", ["opbake"]),
    ],
)
def test_in_a_users_repository_another_opbake_selects_every_target(tmp_path, file, old, new, parts):
    copy_pinned(tmp_path)
    action = tmp_path / ".github/actions/set-up"
    action.mkdir(parents=True)
    (action / "requirements.txt").write_text("./.github/actions/set-up/opbake-0.0.9-py3-none-any.whl\n")
    (action / "opbake-0.0.9-py3-none-any.whl").write_text("old")
    (tmp_path / "requirements.txt").write_text("opbake==0.0.9\nsix\n")
    commit_all(tmp_path)
    edit(tmp_path / file, old, new)
    assert changed(tmp_path) == (dict.fromkeys(EVERY, parts) if parts else {})


def test_a_matrix_that_was_not_there_selects_everything(tmp_path):
    commit_all(tmp_path)
    write_matrix(tmp_path, cpu={"torch": "2.13.0"})
    assert changed(tmp_path) == {"cpu": ["new"]}


def test_github_gets_a_matrix_even_when_it_is_empty(ours):
    assert opbake("list", "--changed-since=HEAD", "--github", cwd=ours).stdout == 'matrix={"include": []}\nids=\n'
    assert opbake("list", "--changed-since=", "--github", cwd=ours).stdout.endswith("ids=cuda,rocm,gaudi,cpu\n")


@pytest.mark.parametrize("ref", ["no-such-branch", "--output=x", "0" * 40])
def test_an_unknown_ref_is_refused(ours, ref):
    assert opbake("list", f"--changed-since={ref}", "--json", cwd=ours).json["error"]["code"] == "unknown-ref"
