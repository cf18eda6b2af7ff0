import json
import os
import re
import sys
from pathlib import Path

import pytest

from opbake import __version__
from opbake.cli import run
from opbake.matrix import PACKAGED_MATRIX, load_matrix
from tests.support.cli import opbake, write_matrix


def test_list_uses_the_packaged_matrix_where_there_is_none(tmp_path):
    listed = opbake("list", "--accel", "CUDA", "--json", cwd=tmp_path).json
    assert listed["schema"] == 1
    assert listed["targets"] == [target.as_json() for target in load_matrix(PACKAGED_MATRIX).targets[:2]]


def test_init_writes_a_matrix_and_never_over_one(tmp_path):
    assert opbake("init", cwd=tmp_path).status == 0
    assert opbake("list", "--matrix", tmp_path / "matrix.yaml").status == 0
    (tmp_path / "matrix.yaml").write_text("mine")
    assert opbake("init", cwd=tmp_path).status == 2
    assert (tmp_path / "matrix.yaml").read_text() == "mine"


def test_render_writes_the_selected_contexts_and_a_bake_file(tmp_path):
    assert opbake("render", "-o", "out", "--target", "c*", cwd=tmp_path).status == 0
    bake = json.loads((tmp_path / "out/docker-bake.json").read_text())
    assert bake["group"]["default"]["targets"] == ["cuda", "cuda-arm64", "cpu"]
    assert all((tmp_path / "out" / each["context"] / each["dockerfile"]).is_file() for each in bake["target"].values())


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("build --target nothing", "empty-selection"),
        ("build --target cpu --accel cuda", "empty-selection"),
        ("build --accel tpu", "bad-option"),
        ("build --engine lxc", "bad-option"),
        ("list --no-such-flag", "bad-option"),
        ("list --matrix absent.yaml", "unreadable-file"),
        ("build --push registry.example.invalid/team:latest", "bad-option"),
        ("build --push registry.example.invalid", "bad-option"),
        ("build --promote none", "bad-option"),
        ("build --locked", "missing-lock"),
        ("bump", "no-matrix"),
        ("promote absent.json", "unreadable-file"),
        ("promote .", "invalid-report"),
        ("verify", "bad-option"),
        ("verify image --op fused_adm", "bad-option"),
        ("verify --python absent", "bad-option"),
        ("doctor --python absent", "bad-option"),
    ],
)
@pytest.mark.slow
def test_bad_input_exits_2_with_a_cause_and_a_fix(arguments, code, tmp_path):
    ran = opbake(*arguments.split(), "--json", cwd=tmp_path)
    assert (ran.status, ran.json["error"]["code"]) == (2, code)
    assert ran.json["error"]["message"] in ran.stderr
    assert ran.json["error"]["fix"]
    assert not list(tmp_path.iterdir())


def test_a_matrixs_mistakes_come_with_file_and_line(tmp_path):
    (tmp_path / "matrix.yaml").write_text("version: 1\ntargets:\n  cpu:\n    opz: '[bold]x'\n")
    assert "matrix.yaml:4: Unknown key 'opz'.\n  fix: Did you mean ops?" in opbake("build", cwd=tmp_path).stderr


@pytest.mark.parametrize("command", ["build", "doctor"])
def test_a_machine_with_no_engine_exits_3(command, tmp_path):
    python = ["--python", sys.executable] if command == "doctor" else []
    ran = opbake(command, *python, cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (ran.status, "podman is not installed" in ran.stdout + ran.stderr) == (3, True)


def test_a_python_without_deepspeed_fails_verification():
    ran = opbake("verify", "--python", sys.prefix, "--json")
    assert (ran.status, ran.json["proof"]) == (1, {"fused_adam": "none"})
    assert "No module named" in ran.json["error"]["message"]


def test_the_version_and_shell_completion():
    assert opbake("--version").stdout == f"opbake {__version__}\n"
    asked = {"_OPBAKE_COMPLETE": "complete_bash", "COMP_WORDS": "opbake build --pu", "COMP_CWORD": "2"}
    assert opbake(env=os.environ | asked).stdout.split() == ["--push", "--pull"]


def test_a_bug_shows_its_traceback_only_with_debug(monkeypatch, capsys):
    monkeypatch.setattr("opbake.matrix.json_schema.matrix_schema", lambda: 1 / 0)
    for options, is_shown in (([], False), (["--debug"], True)):
        assert run(["schema", *options]) == 1
        printed = capsys.readouterr().err
        assert ("ZeroDivisionError" in printed, "Traceback" in printed) == (True, is_shown)


def test_verbose_shows_each_command_with_its_time_and_no_secret(index, tmp_path, monkeypatch):
    # The index reaches uv in variables. The name of the temporary folder puts its token on the command line too.
    (tmp_path / "t0ken-of-the-index").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "t0ken-of-the-index"))
    write_matrix(Path(), cpu={"torch": "2.12.0", "deepspeed": "0.20.2"})
    quiet, verbose = opbake("lock"), opbake("lock", "-v", "--json")
    assert ("$ " in quiet.stderr, verbose.json["ok"]) == (False, True)
    assert re.search(r"^\$ \S+/uv pip compile .*--constraints=\S*/\*\*\*/", verbose.stderr, re.MULTILINE)
    assert re.search(r"/uv pip took \d+\.\d\d s$", verbose.stderr, re.MULTILINE)
    assert "t0ken" not in verbose.stderr
