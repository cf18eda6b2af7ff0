"""What was released keeps working. Each folder here holds what one release wrote and answered."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from opbake.lock import LockFolder
from opbake.matrix import load_matrix
from opbake.model.contents import Contents
from opbake.release.saved import read_reports
from opbake.verify.expectation import Expectation
from opbake.verify.verdict import Verdict
from tests.released.interface import call, flags, key_paths
from tests.support.cli import opbake
from tests.support.git import commit_all
from tests.support.pinned import PINNED

COMMIT = "32a05f1"
ROOT = Path(__file__).parents[2]


def saved(name):
    return json.loads((PINNED / name).read_text())


def test_every_command_and_flag_is_still_there():
    now = flags()
    for command, words in saved("interface.json")["flags"].items():
        # A flag that no longer lists its choices takes any value.
        limited = {word.split()[0] for word in now[command] if " " in word}
        assert {word for word in words if " " not in word or word.split()[0] in limited} <= set(now[command]), command


@pytest.mark.parametrize(
    ("line", "then"), saved("interface.json")["calls"].items(), ids=saved("interface.json")["calls"]
)
def test_a_call_keeps_its_exit_code_and_its_keys(line, then):
    now = call(line, PINNED)
    assert (now["exit"], now["error"]) == (then["exit"], then["error"])
    assert set(then["keys"]) <= set(now["keys"])


def test_the_matrix_means_the_same():
    listed = opbake("list", "--json", cwd=PINNED).json["targets"]
    for now, then in zip(listed, saved("list.json")["targets"], strict=True):
        assert then.items() <= now.items()
    team = next(each for each in load_matrix(PINNED / "matrix.yaml").targets if each.id == "team")
    assert (team.system, team.env) == (("less",), {"GREETING": "$HOME stays text"})
    assert team.labels.items() <= saved("labels.json").items()


@pytest.mark.parametrize("name", ["cpu", "cuda", "gaudi", "team"])
def test_a_lock_is_current_and_opens_whole(name):
    matrix = load_matrix(PINNED / "matrix.yaml").select([], [name])
    lock = LockFolder.of(matrix).read_current(matrix.targets[0])
    assert lock.text() == (PINNED / "locks" / name).read_text()


@pytest.mark.parametrize("name", ["report.json", "cuda-report.json"])
def test_a_report_opens_whole(name):
    (report,) = read_reports(PINNED / name)
    assert key_paths(saved(name)["contents"]) <= key_paths(report.contents.model_dump())
    assert report.contents == Contents(**saved(name)["contents"])
    assert (report.release and vars(report.release)) == saved(name)["release"]
    assert Verdict.of_json(saved(name)).as_json()["checks"] == saved(name)["checks"]


def test_diff_reads_the_reports():
    changes = opbake("diff", "report.json", "cuda-report.json", "--json", cwd=PINNED).json["changes"]
    assert changes[0] == {"kind": "torch", "name": "torch", "before": "2.13.0+cpu", "after": "2.14.1"}


def test_the_labels_say_what_to_expect():
    expected = Expectation.of_labels(saved("labels.json"))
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
