"""The real resolver, on an index of stand-in packages."""

import json
from pathlib import Path

import pytest
from packaging.version import Version

from opbake.lock.bump.pins import find_pins, with_version
from tests.released.interface import key_paths
from tests.support.cli import opbake
from tests.support.index import standin_deepspeed, standin_wheel
from tests.support.pinned import released_keys

MATRIX = Path("matrix.yaml")
TYPED = """\
# Our images, since DeepSpeed 0.20.2.
version: 1
defaults: {base: "debian:12", python: 3.11,   deepspeed: '0.20.2'}  # was 0.20.2 all year

targets:
    cpu:
        torch:\t2.12.0   # für alle
"""


@pytest.fixture
def newer(index):
    standin_deepspeed(index.folder, "0.20.3")
    standin_deepspeed(index.folder, "0.21.0rc1")
    standin_wheel(index.folder / "cpu", "torch", "2.13.0+cpu", "sympy")
    standin_wheel(index.folder, "torch", "2.14.0")
    return index


def bump(text, *options):
    MATRIX.write_text(text)
    ran = opbake("bump", *options)
    assert ran.status == 0, ran.stderr
    return ran.stdout


@pytest.mark.slow
def test_pins_move_and_are_locked_and_nothing_else_changes(newer):
    MATRIX.write_text(TYPED)
    opbake("lock")
    standin_wheel(newer.folder, "numpy", "2.0")
    summary = bump(TYPED)
    assert MATRIX.read_text() == TYPED.replace("'0.20.2'", "'0.20.3'").replace("2.12.0", "2.13.0")
    assert "| deepspeed | cpu | 0.20.2 | 0.20.3 |" in summary
    assert "| cpu | deepspeed 0.20.2 to 0.20.3 |\n| cpu | torch 2.12.0+cpu to 2.13.0+cpu |" in summary
    assert opbake("render", "-o", "out", "--locked").status == 0
    assert opbake("bump", "--json").json["changed"] is False


@pytest.mark.slow
def test_a_dry_run_writes_nothing(newer):
    assert "0.20.3" in bump(TYPED, "--dry-run")
    assert (list(Path().iterdir()), MATRIX.read_text()) == ([MATRIX], TYPED)


@pytest.mark.slow
def test_a_version_that_does_not_fit_is_held_back_with_its_reason(newer):
    standin_wheel(newer.folder, "kernels", "1.0", "torch<2.13")
    standin_deepspeed(newer.folder, "0.20.4", "numpy>=7")
    summary = bump(TYPED + "        pip: [kernels]\n")
    assert ("'0.20.3'" in MATRIX.read_text(), "2.12.0" in MATRIX.read_text()) == (True, True)
    assert "0.20.4 does not fit" in summary
    assert "kernels" in summary.partition("2.13.0 does not fit")[2]


def test_a_hold_and_only_are_obeyed(newer):
    held = TYPED.replace("für alle", "opbake: hold")
    assert "it is marked" in bump(held, "--only", "torch")
    assert MATRIX.read_text() == held


@pytest.mark.slow
def test_an_axis_keeps_its_spread_its_exclusions_and_its_locks(newer):
    standin_deepspeed(newer.folder, "0.19.1")
    standin_deepspeed(newer.folder, "0.19.10")
    axis = """        deepspeed: [0.19.1, 0.20.2]\n        python: ["3.11", "3.12"]\n"""
    text = TYPED + axis + "        exclude: [{deepspeed: 0.19.1, python: 3.12}, {deepspeed: [0.20.2], python: 3.11}]\n"
    MATRIX.write_text(text)
    opbake("lock")
    bump(text, "--only", "deepspeed")
    assert {path.name for path in Path("locks").iterdir()} == {"cpu-ds0.19.10-py3.11", "cpu-ds0.20.3-py3.12"}
    assert json.loads(Path("locks/cpu-ds0.19.10-py3.11").read_text())["deepspeed"]["version"] == "0.19.10"


def test_an_index_that_cannot_be_read_is_no_quiet_success(index):
    index.authorization = "another"
    MATRIX.write_text(TYPED)
    assert opbake("bump").status == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_keeps_its_encoding_and_line_ends(encoding, line_end):
    def saved(text):
        return text.replace("\n", line_end).encode(encoding)

    (pin,) = find_pins(MATRIX, saved(TYPED), "torch")
    assert with_version(saved(TYPED), pin, Version("2.13.1")) == saved(TYPED.replace("2.12.0", "2.13.1"))


def test_a_big_endian_file_stays_so():
    def saved(text):
        return f"\ufeff{text}".encode("utf-16-be")

    (pin,) = find_pins(MATRIX, saved(TYPED), "torch")
    assert with_version(saved(TYPED), pin, Version("2.13.1")) == saved(TYPED.replace("2.12.0", "2.13.1"))


def test_an_alias_moves_at_its_anchor():
    text = "version: 1\nx-torch: &t2.10 v2.10\ntargets:\n  a: {torch: *t2.10 }\n  b: {torch: *t2.10 }\n"
    (pin,) = find_pins(MATRIX, text.encode(), "torch")
    assert pin.entries == ("a", "b")
    assert with_version(text.encode(), pin, Version("2.13.0")).decode() == text.replace("v2.10", "v2.13.0")


def test_lock_and_bump_keep_their_released_keys(index):
    MATRIX.write_text(TYPED)
    assert released_keys("lock") <= key_paths(opbake("lock", "--json").json)
    assert released_keys("bump") <= key_paths(opbake("bump", "--json").json)


def test_packages_move_within_their_specifiers_and_only_when_named(index):
    for name in ("trainer", "logger"):
        standin_wheel(index.folder, name, "1.0", "sympy")
    text = TYPED + "        pip: [trainer<2, logger]\n"
    MATRIX.write_text(text)
    opbake("lock")
    for name, version in (("trainer", "1.5"), ("trainer", "2.0"), ("logger", "3.0"), ("sympy", "9.0")):
        standin_wheel(index.folder, name, version, *(["sympy"] if name != "sympy" else []))
    summary = bump(text, "--only", "Trainer")
    assert ("| trainer | cpu | 1.0 | 1.5 |" in summary, "logger" in summary) == (True, False)
    moved = opbake("bump", "--json").json
    assert (moved["changed"], moved["locks"][0]["changes"]) == (
        True,
        [{"name": "logger", "before": "1.0", "after": "3.0"}],
    )
    assert opbake("bump", "--only", "trainr").status == 2


def test_torchs_index_being_unreadable_fails_the_run_after_moving_the_rest(newer, monkeypatch):
    monkeypatch.setenv("OPBAKE_TORCH_MIRROR", f"{newer.url}/absent")
    MATRIX.write_text(TYPED)
    ran = opbake("bump", "--json")
    assert (ran.status, ran.json["ok"], ran.json["error"]["code"]) == (3, False, "index-unavailable")


@pytest.mark.parametrize(("base", "held"), [("nvidia/cuda:12.12.0-base", False), ("pytorch/pytorch:2.12.0-x", True)])
def test_torch_is_held_only_by_a_base_that_names_it(newer, base, held):
    summary = bump(TYPED.replace("debian:12", base), "--only", "torch", "--dry-run")
    assert ("it comes with the base image" in summary) == held


TWO = TYPED + "        pip: [trainer]\n    other: {accelerator: cpu, torch: 2.12.0, pip: [trainer]}\n"


def lock_before_a_new_trainer(index, text):
    standin_wheel(index.folder, "trainer", "1.0")
    MATRIX.write_text(text)
    assert opbake("lock").status == 0
    standin_wheel(index.folder, "trainer", "2.0", "logger")
    standin_wheel(index.folder, "logger", "1.0")


def test_a_package_that_targets_share_is_listed_once(index):
    lock_before_a_new_trainer(index, TWO)
    rows = [line for line in bump(TWO, "--only", "trainer").splitlines() if "cpu" in line or "other" in line]
    assert rows == ["| trainer | cpu, other | 1.0 | 2.0 |", "| cpu, other | logger 1.0 added |"]


@pytest.mark.slow
def test_a_target_that_was_not_selected_moves_only_by_a_shared_pin_and_says_so(newer):
    lock_before_a_new_trainer(newer, TWO)
    summary = bump(TWO, "--target", "cpu")
    assert "| other | it shares deepspeed 0.20.2, on line 3 of the matrix, with a selected target |" in summary
    packages = json.loads(Path("locks/other").read_text())["packages"]
    assert (packages["trainer"]["version"], packages["torch"]["version"]) == ("1.0", "2.12.0+cpu")


@pytest.mark.slow
def test_selecting_one_value_of_an_axis_leaves_the_others_alone(newer):
    standin_deepspeed(newer.folder, "0.19.1")
    text = TYPED + "        pip: [trainer]\n        deepspeed: [0.19.1, 0.20.2]\n"
    lock_before_a_new_trainer(newer, text)
    before = Path("locks/cpu-ds0.20.2").read_text()
    assert "| trainer | cpu-ds0.19.1 | 1.0 | 2.0 |" in bump(text, "--target", "cpu-ds0.19.1", "--only", "trainer")
    bump(text, "--target", "cpu-ds0.19.1", "--only", "deepspeed")
    assert (MATRIX.read_text(), Path("locks/cpu-ds0.20.2").read_text()) == (text, before)
