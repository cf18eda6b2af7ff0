"""Which of the team's files go into a build, in real repositories."""

import os
import shutil

import pytest

from opbake.host.outputs import bake_file, mark_output
from opbake.matrix import load_matrix
from opbake.model.errors import OpbakeError
from opbake.pipeline.changes import changed_since
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.team_files import left_out_note, team_files
from opbake.pipeline.workspace import claimed
from tests.support.cli import write_matrix
from tests.support.git import commit_all, git, write_files

START = "ARG BASE_IMAGE\nFROM ${BASE_IMAGE}\n"
PROJECT = "project = {name = 'trainer', version = '1'}"
USUAL = {"Containerfile", "matrix.yaml", ".gitignore", ".dockerignore", "pyproject.toml", ".gitmodules"}


def set_up(folder, ignored=None, steps="COPY . /app", **keys):
    write_files(folder, {"Containerfile": f"{START}{steps}\n", "pyproject.toml": PROJECT})
    write_matrix(folder, cpu={"torch": "2.13.0", **(keys or {"containerfile": "Containerfile"})})
    if ignored is not None:
        (folder / ".gitignore").write_text(ignored)
        commit_all(folder)


def target_in(folder):
    return load_matrix(folder / "matrix.yaml").targets[0]


def copied(folder, place="team/"):
    files = team_files(target_in(folder))
    return {name.removeprefix(place) for name, path in files.items() if not path.is_dir()} - USUAL


def refusal(folder):
    with pytest.raises(OpbakeError) as caught:
        copied(folder)
    return caught.value


def test_files_that_only_look_like_our_output_arrive(tmp_path, monkeypatch):
    files = {"src/trainer/dist/verify/a.py", "src/dist/x/build.log", "dist/x/train.log", "docker-bake.json"}
    files |= {"dist/verify/a.py", "x.egg-info/PKG-INFO", "tests/env/pyvenv.cfg", "tests/__pycache__/old.pyc"}
    write_files(tmp_path, files)
    set_up(tmp_path, "*.egg-info\n__pycache__")
    monkeypatch.chdir(tmp_path / "src/trainer")
    assert copied(tmp_path) == files


def test_our_output_stays_out_and_the_teams_files_beside_it_arrive(tmp_path):
    set_up(tmp_path)
    earlier = [f"dist/removed/{name}" for name in ("SHA256SUMS", "report.json", "summary.md", "soak/soak.log")]
    earlier += ["dist/killed/running.log", "dist/wheel/build.log", "dist/verify/20260101-120000-77/soak.log"]
    write_files(tmp_path, [*earlier, "out/cpu/team/a", "out/cpu/Containerfile", "logs/soak.log", "logs/mine.log"])
    write_files(tmp_path, {"out/cpu/.opbake-output": "", "out/docker-bake.json": bake_file({"cpu": "linux/amd64"})})
    mark_output(tmp_path / "logs", "soak.log")
    with claimed(tmp_path / "other/dist/cpu", print):
        write_files(tmp_path, ["other/dist/cpu/anything"])
    (tmp_path / ".dockerignore").write_text("!**/*.json")
    assert copied(tmp_path) == {"logs/mine.log"}


@pytest.mark.parametrize("kind", ["repository", "no repository", "worktree", "ignored by an outer repository"])
def test_what_git_ignores_stays_out(tmp_path, kind):
    folder = tmp_path / "project"
    set_up(folder, ".env\n*.pem\n/data/\nbuild/\nwandb/\noutputs/")
    if kind == "worktree":
        git(folder, "worktree", "add", tmp_path / "other")
        folder = tmp_path / "other"
    elif kind != "repository":
        shutil.rmtree(folder / ".git")
    if kind == "ignored by an outer repository":
        write_files(tmp_path, {".gitignore": "*"})
        git(tmp_path, "init")
    write_files(folder, [".env", "new/deep/key.pem", "new/a.py", "data/x", "new/token", "build/lib/trainer/a.py"])
    write_files(folder, ["wandb/run-1/files/code/a.py", "outputs/zero_to_fp32.py"])
    write_files(folder, {"new/.gitignore": "token"})
    assert copied(folder) == {"new/a.py", "new/.gitignore"}
    assert "key.pem" in left_out_note(target_in(folder))


@pytest.mark.parametrize("is_repository", [True, False])
@pytest.mark.parametrize("ignored", [".env", ".env\n/lib/"])
def test_rules_above_a_project_count(tmp_path, is_repository, ignored):
    set_up(tmp_path, ignored, pip=["./lib/trainer"])
    if not is_repository:
        shutil.rmtree(tmp_path / ".git")
    write_files(tmp_path / "lib/trainer", {"pyproject.toml": PROJECT, ".env": "secret", "a.py": "code"})
    assert copied(tmp_path, "local/trainer/") == {"a.py"}


def test_a_submodule_has_its_own_rules_and_its_own_past(tmp_path):
    write_files(tmp_path / "lib", {".gitignore": "*.key", "a.py": "code", "test.key": "tracked"})
    commit_all(tmp_path / "lib")
    folder = tmp_path / "project"
    set_up(folder, "")
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "lib", "lib")
    commit_all(folder)
    write_files(folder, ["lib/my.key"])
    assert copied(folder) == {"lib/.gitignore", "lib/a.py", "lib/test.key"}
    assert changed_since(load_matrix(folder / "matrix.yaml"), "HEAD") == {}
    write_files(folder, ["lib/a.py"])
    assert changed_since(load_matrix(folder / "matrix.yaml"), "HEAD") == {"cpu": ["files"]}


@pytest.mark.parametrize(
    ("steps", "ignore_file", "arriving"),
    [
        ("COPY . /app\nCOPY * ./.* conf conf/* /app/", "", set()),
        ("COPY .env /app/", "", {".env"}),
        ('ADD ["./conf/bob\'s.key", "/app/"]', "", {"conf/bob's.key"}),
        ("COPY dist/*.whl /app/", "", {"dist/a.whl"}),
        ("ARG FILE=dist/a.whl\nCOPY ${FILE} /app/", "", {"dist/a.whl"}),
        ("COPY dist /app/", "", {"dist/a.whl", "dist/a.zip"}),
        ("COPY weights/ /app/", "", {"weights/a.pt"}),
        ("RUN --mount=type=bind,source=.env,target=/env true", "", {".env"}),
        ("COPY --from=debian .env /app/", "", set()),
        ("COPY . /app", "!**/*.key\n!conf", {"conf/bob's.key"}),
        ("COPY . /app", "!conf/**", set()),
        ("COPY .env /app/", ".env", set()),
    ],
)
def test_an_ignored_file_arrives_if_it_is_named(tmp_path, steps, ignore_file, arriving):
    tracked = {"conf/a.json", "weights/.gitkeep"}
    write_files(tmp_path, dict.fromkeys(tracked, "") | {".dockerignore": ignore_file})
    set_up(tmp_path, ".env\n*.key\ndist/\n*.pt", steps)
    write_files(tmp_path, [".env", "conf/bob's.key", "dist/a.whl", "dist/a.zip", "weights/a.pt"])
    assert copied(tmp_path) - tracked == arriving
    assert changed_since(load_matrix(tmp_path / "matrix.yaml"), "HEAD") == {}


def test_generated_code_arrives(tmp_path):
    set_up(tmp_path, "*_pb2*\n_version.py\ngen/\n*.so", pip=["./"])
    generated = {"trainer/x_pb2.py", "trainer/x_pb2_grpc.py", "trainer/_version.py", "gen/api/y_pb2.py"}
    write_files(tmp_path, [*generated, "gen/token", "trainer/_C.cpython-311-x86_64-linux-gnu.so"])
    write_files(tmp_path, {"gen/__init__.py": ""})
    assert copied(tmp_path, "local/trainer/") == {*generated, "gen/__init__.py"}


@pytest.mark.parametrize(
    ("ignored", "file", "named"),
    [
        ("dist/", "src/trainer/dist/verify/a.py", "src/trainer/dist"),
        ("dist/", "src/trainer/dist/bundle.js", "src/trainer/dist"),
        ("local_settings.py", "trainer/local_settings.py", "trainer/local_settings.py"),
        ("generated/", "generated/api/client.py", "generated"),
        ("*.so", "trainer/libfast.so", "trainer/libfast.so"),
    ],
)
def test_other_ignored_code_stops_the_command_until_the_team_decides(tmp_path, ignored, file, named):
    set_up(tmp_path, ignored)
    write_files(tmp_path, [file])
    assert f"`!{named}` copies it, and `{named}` leaves it out" in refusal(tmp_path).fix
    (tmp_path / ".dockerignore").write_text(f"!{named}")
    assert copied(tmp_path) == {file}
    (tmp_path / ".dockerignore").write_text(named)
    assert copied(tmp_path) == set()


def test_ignored_code_that_no_step_copies_stops_nothing(tmp_path):
    set_up(tmp_path, "scratch.py", "COPY conf /conf")
    write_files(tmp_path, ["scratch.py", "conf/a"])
    assert copied(tmp_path) == {"conf/a"}


def test_git_is_needed_only_where_it_has_rules(tmp_path, monkeypatch):
    set_up(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert copied(tmp_path) == set()
    write_files(tmp_path, {".gitignore": ".env", ".env": "secret"})
    assert refusal(tmp_path).code == "missing-tool"


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a folder away.")
def test_another_users_repository_is_read_once_it_is_trusted(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    set_up(folder, ".env")
    write_files(folder, [".env"])
    os.chown(folder, 12345, 12345)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    git(tmp_path, *refusal(folder).fix.split("`")[1].split()[1:])
    assert copied(folder) == set()


def test_a_new_empty_folder_is_a_change_and_an_ignored_file_is_none(tmp_path):
    set_up(tmp_path, ".env\nlogs/")
    before = Inputs.of(target_in(tmp_path), None)
    write_files(tmp_path, [".env", "new/__pycache__/a.pyc"])
    (tmp_path / "logs").mkdir()
    assert Inputs.of(target_in(tmp_path), None) == before
    (tmp_path / "empty/inside").mkdir(parents=True)
    assert Inputs.of(target_in(tmp_path), None).differences(before) == ["files"]
    assert changed_since(load_matrix(tmp_path / "matrix.yaml"), "HEAD") == {"cpu": ["files"]}


def test_a_projects_links_bring_their_targets_but_no_secret_or_data_set(tmp_path):
    folder = tmp_path / "repository"
    write_files(tmp_path, ["datasets/huge", "vocab.txt", "repository/shared/a.json"])
    write_files(folder, {"lib/pyproject.toml": PROJECT, "lib/trainer/__init__.py": ""})
    links = {
        "trainer/shared": "../../shared",
        "trainer/vocab.txt": tmp_path / "vocab.txt",
        "trainer/env": "../../.env",
        "trainer/key": "../../secrets/key",
        "trainer/config": "../../.git/config",
        "trainer/same.py": "__init__.py",
        "data": tmp_path / "datasets",
    }
    for name, target in links.items():
        (folder / "lib" / name).symlink_to(target)
    (folder / "shared/loop").symlink_to(".")
    set_up(folder, ".env\nsecrets/", pip=["./lib"])
    write_files(folder, [".env", "shared/.env", "secrets/key"])
    files = {name.removeprefix("local/trainer/"): path for name, path in team_files(target_in(folder)).items()}
    real = {name for name, path in files.items() if path.is_file() and not path.is_symlink()}
    assert real == {"pyproject.toml", "trainer/__init__.py", "trainer/shared/a.json", "trainer/vocab.txt"}
    assert changed_since(load_matrix(folder / "matrix.yaml"), "HEAD") == {}
    (folder / "shared/a.json").write_text("edited")
    assert changed_since(load_matrix(folder / "matrix.yaml"), "HEAD") == {"cpu": ["files"]}
