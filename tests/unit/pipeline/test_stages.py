"""Which stages a change reaches, in the Plan of a locked CUDA image."""

import fnmatch
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from opbake.lock.format import Lock, Package
from opbake.matrix import load_matrix
from opbake.matrix.containerfile_parser import instructions_in
from opbake.model.extensions import KNOWN_EXTENSIONS
from opbake.model.packages import Extension
from opbake.model.target import DeepSpeed
from opbake.pipeline.render import plan_build
from opbake.pipeline.render.output import write_context
from tests.support.cli import write_matrix
from tests.support.pinned import PINNED, TARGETS

CUDA = replace(TARGETS["cuda"], pip=("pandas", "six"))
RELEASED = Lock.model_validate_json((PINNED / "locks/cuda").read_text())
EXTRAS = {name: Package(version="1", layers=["extras"]) for name in ("pandas", "six", "pytz", "tzdata", "dateutil")}
LOCK = RELEASED.model_copy(update={"packages": RELEASED.packages | EXTRAS})
AFTER_PACKAGES = {"packages", "final"}


def bumped(name):
    moved = LOCK.packages[name].model_copy(update={"version": "99"})
    return LOCK.model_copy(update={"packages": LOCK.packages | {name: moved}})


def plan(target=CUDA, lock=LOCK, refreshed=""):
    return plan_build(target, lock, refreshed=refreshed)


def changed(other, base="sha256:1"):
    before = plan().keys({CUDA.base: "sha256:1"})
    return {stage for stage, key in other.keys({CUDA.base: base}).items() if key not in before.values()}


def test_a_deepspeed_bump_leaves_every_large_stage_alone():
    bump = plan(replace(CUDA, deepspeed=DeepSpeed("0.20.2")))
    assert changed(bump) == {"source", "compile", "wheel", *AFTER_PACKAGES}


def test_a_refresh_leaves_them_alone_too():
    assert changed(plan(refreshed="2026-01-01T00:00:00Z")) == {"updated", *AFTER_PACKAGES}


def test_a_torch_patch_leaves_nvidias_libraries_and_triton_alone():
    patched = changed(plan(replace(CUDA, torch="2.14.2"), bumped("torch")))
    assert "torch" in patched
    assert not [stage for stage in patched if stage.startswith("torch-")]


@pytest.mark.parametrize(
    ("other", "first"),
    [
        (plan(lock=bumped("nvidia-nccl-cu13")), "torch-cuda-runtime"),
        (plan(lock=bumped("numpy")), "requirements"),
        (plan(replace(CUDA, archs=("9.0",))), "compile"),
        (plan(replace(CUDA, system=("less",))), "system"),
        (plan(lock=bumped("six")), "extras"),
    ],
)
def test_a_changed_input_changes_the_key_of_its_stage_and_of_all_that_need_it(other, first):
    assert changed(other) == {stage for stage in other.leading_to("final") if first in other.leading_to(stage)}


def test_another_base_changes_every_key():
    assert changed(plan(), base="sha256:2") == plan().stages.keys()


@pytest.mark.parametrize(
    ("file", "first"), [("guest/steps/nvcc_version_only.sh", "system"), ("steps/tools.json", "tools")]
)
def test_a_changed_file_changes_the_key_of_the_stage_that_copies_it(file, first):
    assert first in changed(replace(plan(), contents=plan().contents | {file: "other"}))


def test_a_stage_at_hand_replaces_all_that_only_it_needs():
    text = plan().containerfile("final", {"runtime": "cache:1", "wheel": "cache:2", "tools": "cache:3"})
    assert [line for line in text.split("\n") if line.startswith("FROM")] == [
        "FROM cache:3 AS tools",
        "FROM cache:2 AS wheel",
        "FROM cache:1 AS runtime",
        "FROM runtime AS packages",
        "FROM packages AS final",
    ]


def test_a_build_base_gets_its_packages_without_waiting_for_torch():
    stages = plan(replace(CUDA, build_base="devel"))
    assert stages.leading_to("build-packages") == ["build-python", "build-tools", "build-packages"]
    assert all("torch" in stages.needs(stage) for stage in ("toolchain", "compile", "extras"))


def test_source_code_is_not_shared_and_only_python_layers_have_fixed_times():
    target = replace(CUDA, build_base="devel", extensions=(Extension("apex", "apex"),))
    stages = plan(target, refreshed="2026-01-01T00:00:00Z").stages
    installs = {
        "torch",
        "requirements",
        "wheel",
        "wheel-apex",
        "runtime",
        *(name for name in stages if name.startswith("torch-")),
    }
    private = {"source", "compile", "extras", "extension-apex", "packages"}
    assert {name for name, stage in stages.items() if stage.has_fixed_times} == installs | private
    assert {name for name, stage in stages.items() if not stage.is_shared} == private | {"updated", "final"}


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_templates_read_only_what_the_plan_declares(target):
    whole = replace(target, pip=("six",), extensions=(Extension("apex", "apex"),), deepspeed=DeepSpeed("0.15.2"))
    planned = plan_build(whole, refreshed="2026-01-01T00:00:00Z")
    assert planned.leading_to(planned.last) == list(planned.stages)
    for name, stage in planned.stages.items():
        instructions = list(instructions_in(stage.text))
        origins = {origin for instruction in instructions for origin in instruction.origins}
        assert origins == {stage.parent, *planned.needs(name)}
        declared = [pattern for step in stage.steps for pattern in step.files]
        for copy in (step for step in instructions if step.keyword == "COPY" and not step.origins):
            for source in copy.arguments.split()[:-1]:
                assert any(fnmatch.fnmatch(source, pattern) for pattern in declared), (name, source)


@pytest.mark.parametrize(("stage", "module"), [("tools", "tools"), ("source", "fetch"), ("torch-cudnn", "install")])
def test_a_stage_copies_every_module_that_its_step_imports(stage, module, tmp_path):
    planned = plan()
    sources = tuple(source for step in planned.stages[stage].steps for source in step.files)
    write_context(tmp_path, {place: text for place, text in planned.contents.items() if place.startswith(sources)})
    subprocess.run([sys.executable, "-S", "-c", f"import guest.steps.{module}"], cwd=tmp_path, check=True)


def test_the_teams_files_reach_only_the_keys_of_stages_that_stay_private(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/pyproject.toml").write_text('[project]\nname = "app"\nversion = "1"\n')
    (tmp_path / "steps").mkdir()
    (tmp_path / "steps/Containerfile").write_text("ARG BASE_IMAGE\nFROM ${BASE_IMAGE}\nCOPY data /\n")
    entry = {"accelerator": "cpu", "torch": "2.13.0", "pip": ["./app"], "containerfile": "steps/Containerfile"}
    (target,) = load_matrix(write_matrix(tmp_path, cpu=entry)).targets

    def changed_by(file):
        before = plan_build(target).keys({})
        (tmp_path / file).touch()
        return {name for name, key in plan_build(target).keys({}).items() if key != before[name]}

    assert changed_by("steps/data") == {"final"}
    assert changed_by("app/app.py") == {"local", *AFTER_PACKAGES}


WITH_EXTENSION = replace(CUDA, extensions=(Extension("apex", "apex"),))


def wheel_key(target=WITH_EXTENSION, lock=LOCK, base="sha256:1"):
    return plan(target, lock).keys({CUDA.base: base})["wheel-apex"]


@pytest.mark.parametrize(
    "change",
    [
        {"target": replace(WITH_EXTENSION, deepspeed=DeepSpeed("0.20.2"), ops=())},
        {"target": replace(WITH_EXTENSION, pip=("six", "tool @ git+https://example.org/tool"), system=("less",))},
        {"lock": bumped("fsspec")},
        {"lock": bumped("numpy")},
        {"lock": bumped("wheel")},
        {"base": "sha256:2"},
    ],
)
def test_an_extensions_wheel_outlives_a_change_to_anything_else(change):
    assert wheel_key(**change) == wheel_key()


def test_it_outlives_a_new_figure_for_its_compilers_memory(monkeypatch):
    before = wheel_key()
    monkeypatch.setitem(KNOWN_EXTENSIONS, "apex", replace(KNOWN_EXTENSIONS["apex"], gigabytes_per_job=5))
    assert wheel_key() == before


@pytest.mark.parametrize(
    "change",
    [
        {"target": replace(CUDA, extensions=(Extension("apex", "apex==2"),))},
        {"target": replace(CUDA, extensions=(Extension("apex", "apex", env={"APEX_XENTROPY": "1"}),))},
        {"target": replace(WITH_EXTENSION, torch="2.14.2")},
        {"target": replace(WITH_EXTENSION, python="3.12")},
        {"target": replace(WITH_EXTENSION, archs=("9.0",))},
        {"target": replace(WITH_EXTENSION, base="ubuntu:24.04")},
        {"target": replace(WITH_EXTENSION, build_system=("libssl-dev",))},
        {"lock": bumped("nvidia-cuda-nvcc")},
    ],
)
def test_an_extension_is_compiled_again_when_one_of_its_own_inputs_changes(change):
    assert wheel_key(**change) != wheel_key()


def test_with_its_wheel_at_hand_an_extension_is_not_compiled():
    assert "extension-apex" not in plan(WITH_EXTENSION).leading_to("final", ["wheel-apex"])


def pins_by_step(lock):
    files = plan(lock=lock).files.items()
    return {name: json.loads(text)["pins"] for name, text in files if name.startswith(("steps/torch", "steps/extras-"))}


def test_the_parts_install_every_pin_once():
    names = [name for pins in pins_by_step(LOCK).values() for name in pins]
    assert sorted(names) == sorted([*LOCK.layer("torch"), *EXTRAS])


@pytest.mark.parametrize("name", ["six", "pytz"])
def test_one_bumped_package_changes_one_part(name):
    before, after = pins_by_step(LOCK), pins_by_step(bumped(name))
    assert len([step for step in after if after[step] != before[step]]) == 1
