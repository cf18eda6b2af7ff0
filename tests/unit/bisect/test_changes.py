"""Which changes there are, which locks lie between the ends, and how a change is held back."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.cli import write_matrix
from tests.support.git import commit_all, git, write_files
from tests.support.index import standin_deepspeed, standin_wheel

BASE = "docker.io/library/debian:bookworm-slim"


def hold_lines(team):
    return [hold["line"] for hold in team.bisect(team.builds.judge).json["hold"]]


@pytest.mark.slow
def test_one_among_twenty_and_deepspeed_takes_eight_builds_and_its_line_holds_it_back(team):
    names = [f"part{number:02}" for number in range(20)]
    team.bump(names)
    standin_deepspeed(team.index.folder, "0.20.3")
    team.lock(pip=names, deepspeed="0.20.3")
    assert team.culprits(lambda image: image["part13"] == "2.0") == {"part13": ("1.0", "2.0")}
    assert len(team.builds.images) <= 8
    team.lock(pip=[*names, *hold_lines(team)], deepspeed="0.20.3")
    versions = json.loads(Path("locks/cpu").read_text())["packages"]
    assert (versions["part13"]["version"], versions["part14"]["version"]) == ("1.0", "2.0")


def test_packages_that_move_only_together_are_one_change_and_what_they_need_is_not_blamed(team):
    team.publish("1.0", trainer=["core==1.0", "old"], core=[], hub=[], old=[], new=[], logger=[])
    team.commit(pip=["trainer", "logger", "hub"])
    team.publish("1.5", core=[], hub=[])
    team.publish("2.0", trainer=["core==2.0", "hub>=1.5", "new"], core=[], hub=[], logger=[])
    team.publish("3.0", hub=[])
    team.lock("--upgrade", pip=["trainer", "logger", "hub<3"])
    found = team.culprits(lambda image: image["core"] == "2.0")
    assert found == {"core": ("1.0", "2.0"), "trainer": ("1.0", "2.0"), "new": (None, "1.0"), "old": ("1.0", None)}
    for image in team.builds.images:
        assert image["trainer"] == image["core"] <= image["hub"] != "1.5"
        assert ("new" in image, "old" in image) == (image["trainer"] == "2.0", image["trainer"] == "1.0")


@pytest.mark.slow
def test_a_pair_that_breaks_only_together_is_found(team):
    team.bump(["a", "b", "c", "d"])
    assert team.culprits(lambda image: image["a"] == image["c"] == "2.0").keys() == {"a", "c"}


@pytest.mark.slow
@pytest.mark.parametrize("culprit", ["moved", "came", "went"])
def test_the_team_s_own_pins_can_move_come_and_go(team, culprit):
    team.publish("1.0", moved=[], came=[], went=["tied<2"], tied=[])
    team.publish("2.0", moved=[], tied=[])
    team.commit(pip=["moved==1.0", "went", "tied==1.0"])
    team.lock(pip=["moved==2.0", "came", "tied==2.0"])
    before = {"moved": "1.0", "came": None, "went": "1.0"}[culprit]
    assert team.culprits(lambda image: image.get(culprit) != before).keys() == {culprit}
    assert not any("went" in image and image["tied"] == "2.0" for image in team.builds.images)
    for target, image in zip(team.builds.targets, team.builds.images, strict=True):
        assert f"moved=={image['moved']}" in target.pip


@pytest.mark.slow
@pytest.mark.parametrize(
    ("culprit", "names", "line"),
    [
        ("torch", {"torch", "vision"}, 'torch: "2.12.0"  # opbake: hold'),
        ("deepspeed", {"deepspeed"}, 'deepspeed: "0.20.2"  # opbake: hold'),
        (BASE, {BASE}, f"base: docker.io/library/debian@sha256:{'a' * 64}"),
    ],
)
def test_torch_deepspeed_and_a_base_s_digest_are_changes(team, culprit, names, line):
    def pin_base(digit):
        lock = json.loads(Path("locks/cpu").read_text())
        Path("locks/cpu").write_text(json.dumps(lock | {"bases": {BASE: f"sha256:{digit * 64}"}}))

    team.publish("1.0", vision=["torch==2.12.0"], logger=[])
    team.lock(pip=["vision", "logger"])
    pin_base("a")
    commit_all(Path())
    team.publish("2.0", vision=["torch==2.13.0"], logger=[], numpy=[])
    standin_wheel(team.index.folder / "cpu", "torch", "2.13.0+cpu", "sympy")
    standin_deepspeed(team.index.folder, "0.20.3", "numpy>=2")
    team.lock("--upgrade", pip=["vision", "logger"], torch="2.13.0", deepspeed="0.20.3")
    pin_base("b")
    assert team.culprits(lambda image: image[culprit] != team.builds.images[0][culprit]).keys() == names
    assert hold_lines(team) == [line]
    assert all(image["numpy"] == "2.0" for image in team.builds.images if image["deepspeed"] == "0.20.3")


def test_a_pip_package_that_torch_requires_leaves_the_layers_below_the_compile_step_alone(team):
    team.commit(pip=["sympy", "numpy", "tqdm"])
    team.publish("2.0", sympy=[], numpy=[], tqdm=[])
    team.lock("--upgrade", pip=["sympy", "numpy", "tqdm"])
    assert team.culprits(lambda image: image["sympy"] == "2.0").keys() == {"sympy"}
    good, _bad, *between = team.builds.requests
    early = ("tools", "source", "torch", "requirements", "toolchain", "compile")
    assert between
    assert all(requests[name] == good[name] for requests in between for name in early)


@pytest.mark.slow
def test_a_project_whose_requirements_rose_moves_after_what_it_requires(team):
    def project(requirement):
        Path("app").mkdir(exist_ok=True)
        Path("app/pyproject.toml").write_text(
            f"[project]\nname='app'\nversion='1'\ndependencies=['{requirement}', 'b']"
        )

    team.publish("1.0", a=[], b=[])
    project("a")
    team.commit(pip=["./app"])
    team.publish("2.0", a=[], b=[])
    project("a>=2")
    team.lock("--upgrade", pip=["./app"])
    assert team.culprits(lambda image: image["a"] == "2.0") == {"a": ("1.0", "2.0")}
    assert not any("a>=2" in image["app"] and image["a"] == "1.0" for image in team.builds.images)


@pytest.mark.slow
def test_a_target_that_a_bump_renamed_is_found_at_the_good_commit(team):
    team.commit(deepspeed=["0.20.2"])
    commit_all(Path())
    standin_deepspeed(team.index.folder, "0.20.3")
    assert team.opbake("bump").status == 0
    commit_all(Path())
    ran = team.bisect(lambda image: image["deepspeed"] == "0.20.3", "--target=cpu-ds0.20.3", "--good=HEAD~", "--json")
    assert ran.json["culprits"] == [{"name": "deepspeed", "good": "0.20.2", "bad": "0.20.3"}]


@pytest.mark.slow
def test_a_uv_lock_s_versions_are_mixed_and_its_line_is_for_uv(team):
    def uv_lock(*options):
        env = os.environ | {"UV_DEFAULT_INDEX": team.index.url, "UV_PYTHON": sys.executable, "UV_NO_CONFIG": "0"}
        subprocess.run([find_uv_bin(), "lock", *options], env=env, check=True)
        team.lock(pip=["./"], configs=["ignored.json"])

    project = "[build-system]\nrequires=['setuptools']\n[project]\nname='app'\nversion='1'\ndependencies=['a', 'b']\n"
    write_files(Path(), {"pyproject.toml": project, ".gitignore": "*.json", "ignored.json": '{"train_batch_size": 2}'})
    team.publish("1.0", a=[], b=["deep"], deep=[])
    uv_lock()
    for arguments in (["init"], ["add", "."], ["commit", "--message=Lock"]):
        git(Path(), *arguments)
    team.publish("2.0", a=[], deep=[])
    uv_lock("--upgrade")
    assert team.culprits(lambda image: image["deep"] == "2.0") == {"deep": ("1.0", "2.0")}
    (line,) = hold_lines(team)
    Path("pyproject.toml").write_text(f"{project}[tool.uv]\n{line}\n")
    uv_lock()
    versions = json.loads(Path("locks/cpu").read_text())["packages"]
    assert (versions["a"]["version"], versions["deep"]["version"]) == ("2.0", "1.0")


def test_bad_input_is_refused_before_any_build(team):
    def code(*options):
        ran = team.opbake("bisect", "--json", *options)
        assert (ran.status, team.builds.images) == (2, [])
        return ran.json["error"]["code"]

    assert code() == "no-matrix"
    write_matrix(Path(), cpu={"torch": "2.12.0"}, other={"accelerator": "cpu", "torch": "2.12.0"})
    assert (code(), code("--target=cpu", "--run= "), code("--markdown")) == ("bad-option",) * 3
    assert code("--target=cpu") == "not-a-repository"
    commit_all(Path())
    assert (code("--target=cpu"), code("--target=cpu", "--good=--all")) == ("missing-lock", "unknown-ref")
    team.commit()
    assert (code(), code("--good=HEAD~")) == ("no-changes", "missing-lock")
    team.lock(python="3.12")
    assert code() == "incomparable-locks"
