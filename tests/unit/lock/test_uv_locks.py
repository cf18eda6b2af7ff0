"""A team's uv.lock, pylock.toml and `uv export`, made by the real uv from an index of stand-in packages."""

import json
from pathlib import Path

import pytest

from opbake.host.settings import Settings
from opbake.lock import LockFolder
from opbake.lock.policy import LockPolicy
from opbake.lock.team_pins import departures
from opbake.matrix import load_matrix
from opbake.model.errors import BadInput
from opbake.pipeline.changes import changed_since
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts
from opbake.verify.observations import Evidence
from opbake.verify.rules import other_packages
from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all, write_files
from tests.support.index import package_index, standin_source, standin_torch, standin_wheel
from tests.support.standin_image import StandInImage
from tests.support.uv_projects import BUILD_SYSTEM, CPU, PYTHON, lock_of, project, target_with, versions

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "entry", ["./", pytest.param("-r uv.lock", marks=slow), pytest.param("-r pylock.toml", marks=slow)]
)
def test_the_teams_lock_gives_the_versions_and_its_cuda_libraries_stay_out(index, team, uv, entry):
    standin_wheel(index.folder, "report", "1.0", "tabulate")
    team("torch", "report")
    uv("export", "--output-file=pylock.toml")
    lock = lock_of(target_with(entry), upgrade=True)
    assert versions(lock, "tabulate", "torch", "team") == ["0.8.10", "2.12.0+cpu", "1"]
    assert not {"nvidia-nccl-cu13", "triton"} & lock.packages.keys()


@slow
def test_only_the_pins_that_do_not_fit_the_matrixs_torch_move_and_that_is_said(index, team):
    standin_torch(index.folder, "2.14.1", "sympy==2.0", "only-for-new-torch")
    standin_wheel(index.folder, "deepspeed", "0.20.9", "numpy")
    standin_wheel(index.folder, "torchvision", "0.29.1", "torch==2.14.1")
    standin_wheel(index.folder / "cpu", "torchvision", "0.27.0+cpu", "torch==2.12.0")
    standin_torch(index.folder / "cpu", "2.12.0+cpu", "sympy<2")
    for name, version in (("sympy", "2.0"), ("only-for-new-torch", "1.0")):
        standin_wheel(index.folder, name, version)
    team("deepspeed", "torchvision", "tabulate")
    standin_wheel(index.folder, "numpy", "2.0")
    standin_wheel(index.folder, "another", "1.0", "tabulate")
    standin_wheel(index.folder, "another", "2.0", "tabulate>=0.10")
    write_matrix(Path(), train=CPU | {"pip": ["another", "./"]})
    ran = opbake("lock", "--json")
    assert ran.status == 0, ran.stderr
    told = (
        "torch is 2.12.0+cpu, not 2.14.1; deepspeed is 0.20.2, not 0.20.9; sympy is 1.0, not 2.0; torchvision is 0.27"
    )
    assert (told in ran.json["targets"][0]["warnings"][0], "differs from uv.lock" in ran.stderr) == (True, True)
    packages = json.loads(Path("locks/train").read_text())["packages"]
    assert [packages[name]["version"] for name in ("tabulate", "numpy", "another")] == ["0.8.10", "1.0", "1.0"]
    assert "only-for-new-torch" not in packages


@slow
def test_nothing_is_said_where_the_two_agree(index, team):
    standin_wheel(index.folder, "nvidia-ml-py", "13.0")
    team("torch", "tabulate")
    target = target_with("./", accelerator="cuda", toolchain="base")
    lock = lock_of(target)
    assert (departures(target, lock), versions(lock, "nvidia-nccl-cu13")) == ([], ["2.30"])


@slow
def test_a_workspace_with_members_sources_groups_and_overrides(index, team, tmp_path):
    standin_wheel(index.folder, "strict", "1.0", "tabulate>=0.9", "unwanted", "plugin>=9")
    for name in ("wcwidth", "idna", "lint", "scorer"):
        standin_wheel(index.folder, name, "1.0")
    write_files(tmp_path / "plugin", {"pyproject.toml": project("plugin")})
    url, commit = (tmp_path / "plugin").as_uri(), commit_all(tmp_path / "plugin")
    settings = f"""
        [dependency-groups]
        dev = ['lint']
        eval = ['scorer']
        [tool.uv]
        workspace.members = ['libs/*']
        override-dependencies = ['tabulate==0.8.10', 'plugin']
        exclude-dependencies = ['unwanted']
        build-constraint-dependencies = ['setuptools<80']
        resolution = 'lowest'
        sources = {{core.workspace = true, list.workspace = true, plugin.git = '{url}'}}
    """
    members = {
        "libs/core/pyproject.toml": project("core", "wcwidth"),
        "libs/list/pyproject.toml": project("list", "idna", more="[tool.uv]\npackage = false"),
        "libs/other/pyproject.toml": project("other", "lint"),
    }
    team("strict", "core", "list", "tabulate>=0.9", more=BUILD_SYSTEM + settings, files=members)
    target = target_with("./", "--group eval")
    lock = lock_of(target)
    assert versions(lock, "tabulate", "wcwidth", "idna", "scorer", "core") == ["0.8.10", "1.0", "1.0", "1.0", "1"]
    assert not {"unwanted", "lint", "list", "other"} & lock.packages.keys()
    assert (lock.packages["plugin"].commit, target.build_constraints) == (commit, ("setuptools<80",))
    assert (set(target.overridden), "tabulate" in target.pip) == ({"tabulate", "plugin", "unwanted"}, True)
    member = target_with("./libs/core")
    assert (member.pip, list(member.pinned)) == (("wcwidth",), ["wcwidth"])


def test_an_application_that_uv_does_not_install_gives_only_its_dependencies(team):
    team("tabulate", more="")
    with pytest.raises(BadInput) as refusal:
        target_with("uv.lock")
    assert refusal.value.fix == "Write `-r uv.lock`."
    target = target_with("-r uv.lock")
    assert (target.pip, target.local_packages, target.pinned["tabulate"].version) == (("tabulate",), (), "0.8.10")


@slow
def test_a_change_to_uv_lock_makes_the_lock_stale_and_selects_the_target(team, uv):
    team("tabulate")
    Path(".dockerignore").write_text("uv.lock\nlocks")
    lock = lock_of(target_with("./"))
    commit_all(Path())
    assert (lock.drift(target_with("./")), changed_since(load_matrix(), "HEAD")) == ([], {})
    uv("lock", "--upgrade-package=tabulate")
    assert "uv.lock: tabulate 0.10.0" in lock.drift(target_with("./"))[0]
    assert changed_since(load_matrix(), "HEAD") == {"train": ["matrix"]}
    assert versions(lock_of(target_with("./"), lock), "tabulate") == ["0.10.0"]


@slow
def test_bump_leaves_those_packages_to_uv(index, team):
    team("tabulate")
    standin_wheel(index.folder, "six", "1.0")
    target_with("./", "six")
    assert opbake("lock").status == 0
    standin_wheel(index.folder, "six", "2.0")
    assert opbake("bump").status == 0
    packages = json.loads(Path("locks/train").read_text())["packages"]
    assert (packages["tabulate"]["version"], packages["six"]["version"]) == ("0.8.10", "2.0")
    assert "uv lock --upgrade-package tabulate" in opbake("bump", "--only=tabulate").stderr


@slow
@pytest.mark.parametrize("keys", [{}, {"torch_index": "base"}])
def test_a_build_with_no_lock_of_ours_gets_them_too(index, team, tmp_path, keys):
    team("tabulate", more="")
    target = target_with("-r uv.lock", **keys)
    chosen = LockPolicy(LockFolder(Path("locks")), Settings.of_machine(target)).choose(target, print)
    base = [standin_torch(tmp_path, "2.12.0+vendor"), standin_wheel(tmp_path, "tabulate", "0.9")] if keys else []
    image = StandInImage(tmp_path / "image", *base)
    assert (image.build(target, chosen.lock), image.versions()["tabulate"]) == ("", "0.8.10")


@slow
def test_an_explicit_index_serves_only_its_own_packages(index, team, tmp_path, monkeypatch):
    with package_index(tmp_path / "private", token="an0ther-t0ken") as private:
        private.gives_hashes = False
        standin_wheel(private.folder, "ours", "1.0", "tabulate", files={"ours.py": "private"})
        standin_wheel(private.folder, "tabulate", "0.0.1")
        standin_wheel(index.folder, "ours", "1.0", files={"ours.py": "a namesake"})
        monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "builder")
        monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", "an0ther-t0ken")
        corp = f"{{name = 'corp', url = 'http://127.0.0.1:{private.server_port}', explicit = true}}"
        team("ours", more=f"[tool.uv]\nsources.ours.index = 'corp'\nindex = [{corp}]")
        target, image = target_with("-r uv.lock"), StandInImage(tmp_path / "image")
        assert image.build(target, lock_of(target)) == ""
    assert ((image.packages / "ours.py").read_text(), image.versions()["tabulate"]) == ("private", "0.8.10")


@slow
def test_a_namesake_of_a_private_package_is_neither_locked_nor_run(index, uv, tmp_path, monkeypatch):
    with package_index(tmp_path / "private") as private:
        standin_wheel(private.folder, "ours", "1.0")
        source = standin_source(index.folder, "ours", "1.0", {"setup.py": "1 / 0"})
        Path("pyproject.toml").write_text(project("team", "ours"))
        uv("lock", f"--index={private.url}")
        with pytest.raises(BadInput) as refusal:
            lock_of(target_with("./"))
        assert ("PIP_EXTRA_INDEX_URL" in refusal.value.fix, source.name in index.asked) == (True, False)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.url)
        assert "ours" in lock_of(target_with("./")).packages


@slow
def test_a_file_that_was_swapped_since_uv_locked_it_is_refused(index, team):
    team("tabulate")
    standin_wheel(index.folder, "tabulate", "0.8.10", files={"other.py": ""})
    with pytest.raises(BadInput, match=r"hash that uv\.lock gives"):
        lock_of(target_with("./"))


@slow
def test_another_entry_cannot_move_a_pin(index, team, uv):
    team("tabulate")
    standin_wheel(index.folder, "another", "1.0", "tabulate>=0.10")
    with pytest.raises(BadInput, match=r"tabulate==0\.8\.10") as refusal:
        lock_of(target_with("./", "another"))
    assert "uv.lock" in refusal.value.fix
    uv("lock", "--upgrade")
    assert "another" in lock_of(target_with("./", "another")).packages


@pytest.mark.parametrize(
    ("file", "text", "says"),
    [
        ("pyproject.toml", project("team", "tabulate>=0.10"), "out of date"),
        ("pyproject.toml", project("team", "tabulate", "sympy"), "out of date"),
        ("uv.lock", "<<<<<<< HEAD", "uv cannot use uv.lock"),
    ],
)
def test_a_stale_or_damaged_uv_lock_is_refused_until_it_is_made_again(team, uv, file, text, says):
    team("tabulate")
    Path(file).write_text(text)
    with pytest.raises(BadInput, match=says) as refusal:
        target_with("./")
    assert "`uv lock`" in refusal.value.fix
    Path("uv.lock").unlink()
    uv("lock")
    assert target_with("./").pinned


def test_a_line_or_a_python_that_the_uv_lock_rules_out_is_refused(team):
    team("tabulate")
    with pytest.raises(BadInput, match=r"uv\.lock has tabulate 0\.8\.10"):
        target_with("./", "tabulate>=0.9")
    with pytest.raises(BadInput, match=r"is for Python >=3\.10"):
        target_with("./", python="3.9", torch="2.8.0", deepspeed="0.17.6")
    assert target_with("./", "tabulate>=0.8")


CONFLICT = "[dependency-groups]\na = []\nb = []\n[tool.uv]\nconflicts = [[{group = 'a'}, {group = 'b'}]]"


@pytest.mark.parametrize(
    ("settings", "refused", "words", "cured"),
    [
        (CONFLICT, ["--group a", "--group b"], "that go together", ["--group a"]),
        ("[tool.uv.extra-build-variables]\ntabulate.A = '1'", ["./"], "`--no-config`", ["./", "--no-config"]),
        ("", ["./", "tabulate>=0.9"], "Remove this line", ["./"]),
    ],
)
def test_the_fix_for_a_refusal_about_a_uv_lock_ends_it(team, settings, refused, words, cured):
    team("tabulate", more=settings)
    with pytest.raises(BadInput) as refusal:
        target_with(*refused)
    assert words in refusal.value.fix
    assert target_with(*cured).locked_folders


def test_a_uv_lock_that_is_absent_for_another_platform_or_ahead_of_its_submodule(team, uv):
    def fix():
        with pytest.raises(BadInput) as refusal:
            target_with("-r uv.lock")
        return refusal.value.fix

    assert "`uv lock`" in fix()
    sources, files = "[tool.uv]\nsources.lib.path = 'lib'\n", {"lib/pyproject.toml": project("lib")}
    team("lib", more=sources + "environments = [\"sys_platform == 'darwin'\"]", files=files)
    assert "for Linux" in fix()
    team("lib", more=sources)
    Path("lib").rename("elsewhere")
    assert "git submodule update" in fix()
    Path("elsewhere").rename("lib")
    assert target_with("-r uv.lock").local_packages


def test_two_uv_locks_must_agree_unless_one_covers_both(team, uv):
    team("tabulate")
    write_files(Path(), {"lib/pyproject.toml": project("lib", "tabulate")})
    uv("lock", "--directory=lib")
    with pytest.raises(BadInput, match="disagree about tabulate"):
        target_with("./lib", "./")
    uv("add", "--no-sync", "--no-workspace", "./lib")
    assert target_with("./lib", "./").pinned["tabulate"].version == "0.8.10"


@pytest.mark.parametrize(("overridden", "status"), [("tabulate<0.9", "warn"), ("sympy", "fail")])
def test_the_packages_check_forgives_only_what_is_overridden(team, overridden, status):
    team("tabulate", "sympy", more=f"[tool.uv]\noverride-dependencies = ['{overridden}']")
    held = {"tabulate": ("0.8.10", ""), "sympy": ("1.0", ""), "strict": ("1.0", "tabulate>=0.9")}
    installed = {
        name: {"version": version, "requires": needs, "inherited": False} for name, (version, needs) in held.items()
    }
    found = {"status": "ok", "value": {"installed": installed, "examined": {}, "left_out": 0}}
    facts = Facts(machine={"python_version": PYTHON}, packages=found)
    finding = other_packages.packages(Evidence(facts, Expectation.of_target(target_with("-r uv.lock"))))
    assert (finding.status.value, "strict requires tabulate>=0.9" in finding.message) == (status, True)


def test_local_wheels_and_folders_with_odd_names_are_found_with_no_python_on_the_path(team, monkeypatch):
    wheel = standin_wheel(Path("our wheels"), "tool", "1.0+ours")
    sources = f"[tool.uv.sources]\ntool.path = '{wheel}'\nlib.path = 'a lib'"
    team("tool", "lib; os_name == 'posix'", more=sources, files={"a lib/pyproject.toml": project("lib")})
    Path(".python-version").write_text("3.99")
    monkeypatch.setenv("PATH", "")
    assert {package.name for package in target_with("-r uv.lock").local_packages} == {"tool", "lib"}
