"""The team's Containerfile and files, on their way into a context. tests/engines builds them."""

import pytest

from opbake.pipeline.inputs import Inputs
from opbake.pipeline.render import plan_build
from opbake.pipeline.team_files import team_files
from tests.support.cli import opbake, write_matrix
from tests.support.git import commit_all

START = "ARG BASE_IMAGE\nFROM ${BASE_IMAGE}\n"
ENTRY = "cpu: {containerfile: Containerfile}"


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


@pytest.mark.parametrize(
    ("text", "says", "line"),
    [
        ("FROM debian:12\nRUN true", "does not build on opbake's image", 1),
        (f"{START}FROM debian:12", "does not build on opbake's image", 3),
        ("", "does not build on opbake's image", 1),
        (f"{START}RUN a \\\n  b\nCOPPY a b", "'COPPY' is not", 5),
    ],
)
def test_a_containerfile_that_cannot_work_is_refused(refused, tmp_path, text, says, line):
    (tmp_path / "Containerfile").write_text(text)
    (problem,) = refused(ENTRY)
    assert (says in problem.message, problem.line) == (True, line)


def test_other_images_are_known_and_cannot_be_taken_for_opbakes_stages(load, tmp_path):
    text = f"ARG TAG=3\nFROM python:$TAG AS final\n{START}COPY --from=final /a /a\nCOPY --from=torch /b /b"
    (tmp_path / "Containerfile").write_text(text)
    (target,) = load(ENTRY)
    assert target.containerfile.images == ("docker.io/library/python:3", "docker.io/library/torch")
    rendered = plan_build(target).files["Containerfile"]
    assert "COPY --from=team-final /a /a\nCOPY --from=docker.io/library/torch /b /b" in rendered


def test_a_heredoc_stays_as_typed(load, tmp_path):
    heredoc = "\n# kept\n\nCOPY not an instruction \\\nEOF"
    (tmp_path / "Containerfile").write_text(f"{START}RUN <<'EOF'{heredoc}\nRUN echo $((1 << SHIFT)) '<<X'\nUSER 7")
    rendered = plan_build(load(ENTRY)[0]).files["Containerfile"]
    assert (heredoc in rendered, "\nUSER 7\n" in rendered) == (True, True)


def test_the_ignore_file_is_honoured_and_generated_folders_stay_out(load, tmp_path):
    (tmp_path / "Containerfile").write_text(START)
    (tmp_path / ".dockerignore").write_text("# data\n/data\n!data/keep.txt\n**/*.pt\n*.md\n")
    kept = {"Data/a", "data/keep.txt", "docs/b.md", "dist/own.whl"}
    dropped = {
        "data/big",
        "src/deep/w.pt",
        "a.md",
        ".git/HEAD",
        "env/pyvenv.cfg",
        "dist/cpu/build.log",
        "__pycache__/x",
    }
    touch(tmp_path, *kept, *dropped)
    files = {name.removeprefix("team/") for name, path in team_files(load(ENTRY)[0]).items() if path.is_file()}
    assert files == kept | {"Containerfile", ".dockerignore", "matrix.yaml"}


def test_an_edit_to_the_code_changes_only_the_files_input(load, tmp_path):
    (tmp_path / "Containerfile").write_text(START)
    touch(tmp_path, "train.py")
    before = Inputs.of(load(ENTRY)[0], None)
    (tmp_path / "train.py").write_text("TRAIN.PY")
    assert Inputs.of(load(ENTRY)[0], None).differences(before) == ["files"]


def test_rendering_again_drops_deleted_files_and_never_copies_its_own_output(tmp_path):
    write_matrix(tmp_path, cpu={"torch": "2.13.0", "containerfile": "Containerfile"})
    (tmp_path / "Containerfile").write_text(START)
    touch(tmp_path, "old.py")
    opbake("render", "-o", "out", cwd=tmp_path)
    (tmp_path / "old.py").unlink()
    assert opbake("render", "-o", "out", cwd=tmp_path).status == 0
    assert {path.name for path in (tmp_path / "out/cpu/team").iterdir()} == {"Containerfile", "matrix.yaml"}


@pytest.mark.parametrize(
    ("file", "text", "changed"),
    [
        ("requirements.txt", "six  # why", []),
        ("project/cache.bin", "ignored by git", []),
        ("requirements.txt", "six<2", ["matrix"]),
        ("project/train.py", "edited", ["files"]),
        ("image/start.sh", "edited", ["files"]),
    ],
)
def test_changed_since_sees_the_teams_files(tmp_path, file, text, changed):
    keys = {"torch": "2.13.0", "pip": ["-r requirements.txt", "./project"], "containerfile": "image/Containerfile"}
    write_matrix(tmp_path, cpu=keys)
    touch(tmp_path, "project/train.py", "image/start.sh")
    (tmp_path / "image/start.sh").chmod(0o755)
    files = {"requirements.txt": "six", "project/pyproject.toml": "project.name = 'p'", "image/Containerfile": START}
    for name, content in (files | {".gitignore": "*.bin"}).items():
        (tmp_path / name).write_text(content)
    commit_all(tmp_path)
    (tmp_path / file).write_text(text)
    listed = opbake("list", "--changed-since=HEAD", "--json", cwd=tmp_path).json["targets"]
    assert [part for target in listed for part in target["changed"]] == changed
