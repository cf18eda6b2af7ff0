"""What was released keeps working. Each folder here holds what one release wrote and answered."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from opbake.lock import LockFolder
from opbake.matrix import load_matrix
from opbake.pipeline.evidence.folder import read_reports
from opbake.verify.expectation import Expectation
from tests.released.interface import call, flags
from tests.support.cli import opbake
from tests.support.git import commit_all
from tests.support.pinned import PINNED, RELEASES

COMMIT = "32a05f1"
ROOT = Path(__file__).parents[2]


def saved(path):
    return json.loads(path.read_text())


def each_release(pattern):
    paths = [path for release in RELEASES for path in sorted(release.glob(pattern))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(PINNED.parent)))


def holds(now, then):
    """Tell whether every key and value of `then` is in `now`, which may have more keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@each_release("interface.json")
def test_every_command_and_flag_is_still_there(path):
    now = flags()
    for command, words in saved(path)["flags"].items():
        # A flag that no longer lists its choices takes any value.
        limited = {word.split()[0] for word in now[command] if " " in word}
        assert {word for word in words if " " not in word or word.split()[0] in limited} <= set(now[command]), command


@pytest.mark.parametrize(
    ("release", "line"),
    [(release.name, line) for release in RELEASES for line in saved(release / "interface.json")["calls"]],
)
def test_a_call_keeps_its_exit_code_and_its_keys(release, line):
    folder = PINNED.with_name(release)
    now, then = call(line, folder), saved(folder / "interface.json")["calls"][line]
    assert (now["exit"], now["error"]) == (then["exit"], then["error"])
    assert set(then["keys"]) <= set(now["keys"])


@each_release("matrix.yaml")
def test_the_matrix_means_the_same(path):
    assert holds(opbake("list", "--json", cwd=path.parent).json, saved(path.with_name("list.json")))
    (team,) = load_matrix(path).select([], ["team"]).targets
    assert (team.system, team.env) == (("less",), {"GREETING": "$HOME stays text"})
    assert team.image == saved(path.with_name("report.json"))["image"]
    assert team.labels.items() <= saved(path.with_name("labels.json")).items()


@each_release("locks/*")
def test_a_lock_is_current_and_opens_whole(path):
    matrix = load_matrix(path.parents[1] / "matrix.yaml").select([], [path.name])
    lock = LockFolder.of(matrix).read(matrix.targets[0])
    assert lock.drift(matrix.targets[0]) == []
    assert json.loads(lock.text()) | {"recipe": lock.recipe} == {"recipe": ""} | saved(path)


@each_release("*report.json")
def test_a_report_opens_whole(path):
    (report,) = read_reports(path)
    assert holds(report.as_json() | {"schema": 1}, saved(path))


def test_diff_reads_the_reports():
    changes = opbake("diff", "report.json", "cuda-report.json", "--json", cwd=PINNED).json["changes"]
    assert changes[0] == {"kind": "torch", "name": "torch", "before": "2.13.0+cpu", "after": "2.14.1"}


@each_release("labels.json")
def test_the_labels_say_what_to_expect(path):
    expected = Expectation.of_labels(saved(path))
    assert [op.name for op in expected.ops] == ["fused_adam", "cpu_adam", "deepspeed_shm_comm"]
    assert (expected.accelerator.name, expected.deepspeed.version, expected.torch) == ("cpu", "0.20.3", "2.13.0")


def test_changes_are_found_since_the_released_layout(tmp_path):
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        pytest.skip(f"This copy of the project does not have commit {COMMIT}.")
    subprocess.run(["tar", "-xC", tmp_path], input=archive.stdout, check=True)
    commit_all(tmp_path)
    for name in ("builder", "containerfiles"):
        shutil.rmtree(tmp_path / name)
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("gfx90a, ", ""))
    listed = opbake("list", "--changed-since=HEAD", "--json", cwd=tmp_path).json["targets"]
    changed = {each["id"]: each["changed"] for each in listed}
    assert changed == {"cuda": ["opbake"], "rocm": ["matrix", "opbake"], "gaudi": ["opbake"], "cpu": ["opbake"]}
