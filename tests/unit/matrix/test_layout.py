"""A team's own layout: a Containerfile apart from its context, and globs under configs:."""

import json
import re

import pytest

from opbake.matrix import load_matrix
from opbake.model.problems import InvalidFile
from opbake.pipeline.changes import changed_since
from opbake.pipeline.team_files import team_files
from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all, write_files

START = "ARG BASE_IMAGE\nFROM ${BASE_IMAGE}\n"
AT_ROOT = {"file": "docker/Containerfile", "context": "."}
LAMB = json.dumps({"train_batch_size": 8, "optimizer": {"type": "Lamb"}})
ADAM = json.dumps({"train_batch_size": 8, "optimizer": {"type": "Adam"}})


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def project(folder, steps, containerfile=AT_ROOT, files=()):
    write_files(folder, {"docker/Containerfile": f"{START}{steps}\n", "src/train.py": "", **dict(files)})
    return load_matrix(write_matrix(folder, cpu={"torch": "2.13.0", "containerfile": containerfile}))


def problem_of(matrix):
    with pytest.raises(InvalidFile) as refusal:
        matrix.refuse_missing_sources()
    (problem,) = refusal.value.problems
    return problem


@pytest.mark.parametrize(
    ("ignore_files", "copied"),
    [
        ({".dockerignore": "a"}, "b"),
        ({".dockerignore": "a", "docker/Containerfile.dockerignore": "b"}, "a"),
    ],
)
def test_the_context_is_copied_under_the_engines_ignore_rules(tmp_path, ignore_files, copied):
    matrix = project(tmp_path, "COPY . /app", files={"a": "", "b": "", **ignore_files})
    assert team_files(matrix.targets[0]).keys() & {"team/a", "team/b"} == {f"team/{copied}"}


@pytest.mark.parametrize("command", ["list", "lock", "render -o out", "build --locked"])
def test_each_command_stops_at_a_missing_source(tmp_path, command):
    project(tmp_path, "COPY src /app", "docker/Containerfile")
    ran = opbake(*command.split(), "--json", cwd=tmp_path)
    assert ran.status == 2
    assert "docker/Containerfile:3: COPY needs src, which is not in the context" in ran.json["error"]["message"]


@pytest.mark.parametrize("source", ["src", "../src/train.py", "src/*.py"])
def test_the_context_that_the_fix_names_ends_the_error(tmp_path, source):
    problem = problem_of(project(tmp_path, f"COPY {source} /app/", "docker/Containerfile"))
    file, context = re.search(r"\{file: (.*), context: (.*)\}", problem.hint).groups()
    project(tmp_path, f"COPY {source} /app/", {"file": file, "context": context}).refuse_missing_sources()


def test_the_line_that_the_fix_names_brings_an_ignored_source(tmp_path):
    problem = problem_of(project(tmp_path, "COPY ./src/train.py /", files={".dockerignore": "src"}))
    line = problem.hint.split("`")[1]
    matrix = project(tmp_path, "COPY ./src/train.py /", files={".dockerignore": f"src\n{line}"})
    matrix.refuse_missing_sources()
    assert "team/src/train.py" in team_files(matrix.targets[0])


@pytest.mark.parametrize(
    ("steps", "says"),
    [
        ("COPY src absent /app/", "needs absent,"),
        ('ADD ["no such", "/app/"]', "needs no such,"),
        ("COPY dist/*.whl /app/", "needs dist/*.whl,"),
        ("ARG FILE=absent\nCOPY ${FILE} /app/", "needs absent,"),
        ("RUN --mount=type=bind,source=absent,target=/a true", "RUN needs absent,"),
        ("COPY absent /a\nFROM ${BASE_IMAGE}\nCOPY --from=0 /a /a", "needs absent,"),
        ("COPY .git /app/.git", "never copied"),
        ("COPY outside /app/", "a link that leads out"),
        ("COPY data/big /app/", ".dockerignore leaves out"),
    ],
)
def test_a_source_that_the_engine_would_not_find(tmp_path, steps, says):
    (tmp_path / "outside").symlink_to(tmp_path.parent)
    files = {".git/HEAD": "", "data/big": "", "data/keep": "", ".dockerignore": "data\n!data/keep"}
    assert says in problem_of(project(tmp_path, steps, files=files)).message


@pytest.mark.parametrize(
    "steps",
    [
        "COPY . /src/ ./src/../src/train.py * .docker* /app/",
        "COPY data inside/train.py a[1].txt /app/",
        "COPY pip.conf* /etc/\nCOPY pip.con[f] /etc/\nCOPY src *.whl /app/",
        'ARG FILE="two words"\nCOPY ["$FILE", "/app/"]',
        "ENV PLACE=$FROM_THE_BASE/a\nCOPY $PLACE ${UNSET}/b ${PLACE%a} /app/",
        "ARG URL=https://example.com/a\nADD $URL git@example.com:a.git /app/",
        "COPY --from=debian /absent /\nRUN --mount=type=cache,target=/absent true",
        "COPY <<EOF /a\nCOPY absent /\nEOF\nONBUILD COPY absent /",
        "FROM debian AS unused\nCOPY absent /\nFROM ${BASE_IMAGE}",
    ],
)
def test_sound_sources_that_look_odd(tmp_path, steps):
    (tmp_path / "inside").symlink_to("src")
    files = {"data/keep": "", "a[1].txt": "", "two words": "", ".dockerignore": "data\n!data/keep"}
    project(tmp_path, steps, files=files).refuse_missing_sources()


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("containerfile: {file: Containerfile, context: absent}", "is not a folder"),
        ("containerfile: {context: .}", "containerfile: has no file"),
        ("containerfile: {file: Containerfile, contxt: .}", "Did you mean context?"),
        ("containerfile: [Containerfile]", "Expected a path"),
        ("containerfile: Containerfile, context: .", "containerfile: {file: PATH, context: FOLDER}"),
        ("configs: [ds_*.json]", "No file matches ds_*.json"),
    ],
)
def test_a_wrong_entry_is_explained(refused, tmp_path, entry, says):
    (tmp_path / "Containerfile").write_text(START)
    (problem,) = refused(f"cpu: {{{entry}}}")
    assert says in f"{problem.message} {problem.hint}"


@pytest.mark.parametrize(
    ("file", "changes"),
    [("app/train.py", ["files"]), ("app/new", ["files"]), ("docker/Containerfile", ["matrix"]), ("src/train.py", None)],
)
def test_a_change_in_the_context_selects_the_target(tmp_path, file, changes):
    files = {"app/train.py": "", "app/junk": "", "docker/Containerfile.dockerignore": "junk"}
    project(tmp_path, "COPY . /app", {"file": "docker/Containerfile", "context": "app"}, files)
    commit_all(tmp_path)
    write_files(tmp_path, {file: f"{START}COPY . /other"})
    assert changed_since(load_matrix(), "HEAD").get("cpu") == changes


def test_a_glob_names_each_file_once_and_in_order(load, tmp_path):
    write_files(tmp_path, {"c/b.json": ADAM, "c/a/a.json": LAMB, "c/.hidden.json": "", "d[1].json": ADAM})
    (target,) = load('cuda: {configs: ["c/**", ./c/b.json, "d[1].json"]}')
    assert [path.name for path in target.configs] == ["a.json", "b.json", "d[1].json"]
    assert "fused_lamb" in [op.name for op in target.ops]


def test_a_file_that_starts_or_ceases_to_match_selects_the_target(tmp_path):
    write_files(tmp_path, {"c/ds_a.json": ADAM, "c/ds_b.conf": ADAM})
    write_matrix(tmp_path, cpu={"torch": "2.13.0", "configs": ["c/ds_*"]})
    commit_all(tmp_path)
    write_files(tmp_path, {"c/other.json": ADAM})
    assert changed_since(load_matrix(), "HEAD") == {}
    write_files(tmp_path, {"c/ds_c.json": ADAM})
    assert "configs" in changed_since(load_matrix(), "HEAD")["cpu"]
    for name in ("ds_b.conf", "ds_c.json"):
        (tmp_path / "c" / name).unlink()
    assert "configs" in changed_since(load_matrix(), "HEAD")["cpu"]
