"""`build` and `render` take the same lock, and a release takes no lock that does not describe it."""

import json
import shutil
from pathlib import Path

import pytest

from opbake.host.settings import Settings
from opbake.lock import LockFolder
from opbake.lock.policy import LockPolicy
from opbake.matrix import load_matrix
from opbake.model.errors import BadInput
from tests.support.cli import opbake, write_matrix
from tests.support.pinned import PINNED

CPU = {"torch": "2.13.0"}
BASE = "docker.io/library/debian:bookworm-slim"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "locks").mkdir()
    shutil.copy(PINNED / "locks/cpu", tmp_path / "locks")
    write_matrix(tmp_path, cpu=CPU)
    return tmp_path


def choose(project, will_pull=False, **policy):
    matrix = load_matrix(project / "matrix.yaml")
    locks = LockPolicy(LockFolder.of(matrix), Settings.of_machine(), **policy)
    return locks.choose(matrix.targets[0], print, lambda base: will_pull)


def hashed_pins(context):
    requests = [json.loads(path.read_text()) for path in Path(context).glob("steps/*.json")]
    return {pin for request in requests for pin in (request.get("pins") or {}).values() if "--hash=" in pin}


def test_a_stale_lock_keeps_its_other_pins_in_a_rendered_context(project):
    saved = (project / "locks/cpu").read_bytes()
    assert opbake("render", "-o", "current", cwd=project).status == 0
    write_matrix(project, cpu=CPU | {"pip": ["tabulate==0.9.0"]})
    ran = opbake("render", "-o", "stale", cwd=project)
    assert (ran.status, "the lock is stale" in ran.stderr) == (0, True)
    before, after = hashed_pins(project / "current/cpu"), hashed_pins(project / "stale/cpu")
    assert [pin.split()[0] for pin in before ^ after] == ["tabulate==0.9.0"]
    assert (project / "locks/cpu").read_bytes() == saved


@pytest.mark.parametrize(
    "command", [["build", "--push=localhost:1/team"], ["build", "--locked"], ["render", "--locked", "-o=x"]]
)
def test_a_stale_lock_stops_a_release_before_anything_is_built(project, command):
    write_matrix(project, cpu=CPU | {"pip": ["tabulate"]})
    ran = opbake(*command, "--json", cwd=project)
    assert (ran.status, ran.json["error"]["code"], (project / "dist").exists()) == (2, "stale-lock", False)


def test_a_push_with_no_lock_resolves_first(project):
    (project / "locks/cpu").unlink()
    assert choose(project).lock is None
    chosen = choose(project, pushes=True)
    assert (chosen.state, all(pin.sha256 for pin in chosen.lock.packages.values())) == ("none", True)
    assert not (project / "locks/cpu").exists()


def test_a_prebuilt_image_is_not_released_without_the_lock_that_it_was_built_from(project):
    (project / "locks/cpu").unlink()
    with pytest.raises(BadInput, match="is missing"):
        choose(project, pushes=True, prebuilt=True)


@pytest.mark.parametrize("strict", [{"locked": True}, {"pushes": True}])
def test_a_release_does_not_pull_a_base_that_is_not_pinned(project, strict):
    assert choose(project, will_pull=True).state == choose(project, **strict).state == "current"
    with pytest.raises(BadInput, match=f"no digest for {BASE}"):
        choose(project, will_pull=True, **strict)


def test_the_packaged_matrix_is_never_published(tmp_path):
    ran = opbake("build", "--accel=cpu", "--push=localhost:1/team", "--json", cwd=tmp_path)
    assert (ran.status, ran.json["error"]["code"]) == (2, "no-matrix")
