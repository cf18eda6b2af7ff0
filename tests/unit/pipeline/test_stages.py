"""Which stages a change reaches, in the Containerfile of a locked CUDA image."""

import json
from dataclasses import replace

import pytest

from opbake.lock.format import Lock, Package
from opbake.model.packages import Extension
from opbake.model.target import DeepSpeed
from opbake.pipeline.render import context_files
from opbake.pipeline.stages.graph import StageGraph, has_fixed_times, is_shareable
from tests.support.pinned import PINNED, TARGETS

CUDA = replace(TARGETS["cuda"], pip=("pandas", "six"))
RELEASED = Lock.model_validate_json((PINNED / "locks/cuda").read_text())
EXTRAS = {name: Package(version="1", layers=["extras"]) for name in ("pandas", "six", "pytz", "tzdata", "dateutil")}
LOCK = RELEASED.model_copy(update={"packages": RELEASED.packages | EXTRAS})
AFTER_PACKAGES = {"packages", "final"}


def bumped(name):
    moved = LOCK.packages[name].model_copy(update={"version": "99"})
    return LOCK.model_copy(update={"packages": LOCK.packages | {name: moved}})


def graph(target=CUDA, lock=LOCK, base="sha256:1", refreshed=""):
    return StageGraph(context_files(target, lock, refreshed=refreshed), {target.base: base})


def changed(other):
    before = graph()
    old = {before.key(stage) for stage in before.leading_to("final")}
    return {stage for stage in other.leading_to("final") if other.key(stage) not in old}


def test_a_deepspeed_bump_leaves_every_large_stage_alone():
    bump = graph(replace(CUDA, deepspeed=DeepSpeed("0.20.2")))
    assert changed(bump) == {"source", "compile", "wheel", *AFTER_PACKAGES}


def test_a_refresh_leaves_them_alone_too():
    assert changed(graph(refreshed="2026-01-01T00:00:00Z")) == {"updated", *AFTER_PACKAGES}


def test_a_torch_patch_leaves_nvidias_libraries_and_triton_alone():
    patched = changed(graph(replace(CUDA, torch="2.14.2"), bumped("torch")))
    assert "torch" in patched
    assert not [stage for stage in patched if stage.startswith("torch-")]


@pytest.mark.parametrize(
    ("other", "first"),
    [
        (graph(base="sha256:2"), "python"),
        (graph(lock=bumped("nvidia-nccl-cu13")), "torch-cuda-runtime"),
        (graph(lock=bumped("numpy")), "requirements"),
        (graph(replace(CUDA, archs=("9.0",))), "compile"),
        (graph(replace(CUDA, system=("less",))), "system"),
        (graph(lock=bumped("six")), "extras"),
    ],
)
def test_a_changed_input_changes_the_key_of_its_stage_and_of_all_that_need_it(other, first):
    assert changed(other) == {stage for stage in other.leading_to("final") if first in other.leading_to(stage)}


def test_a_stage_at_hand_replaces_all_that_only_it_needs():
    text = graph().containerfile("final", {"runtime": "cache:1", "wheel": "cache:2", "tools": "cache:3"})
    assert [line for line in text.split("\n") if line.startswith("FROM")] == [
        "FROM cache:3 AS tools",
        "FROM cache:2 AS wheel",
        "FROM cache:1 AS runtime",
        "FROM runtime AS packages",
        "FROM packages AS final",
    ]


def test_a_build_base_gets_its_packages_without_waiting_for_torch():
    stages = graph(replace(CUDA, build_base="devel"))
    assert stages.leading_to("build-packages") == ["build-python", "build-tools", "build-packages"]
    assert all("torch" in stages.needs(stage) for stage in ("toolchain", "compile", "extras"))


def test_each_stage_of_the_template_is_known_to_the_rules_for_sharing_and_file_times():
    target = replace(CUDA, build_base="devel", extensions=(Extension("apex", "apex"),))
    stages = graph(target, refreshed="2026-01-01T00:00:00Z").leading_to("final")
    installs = {"torch", "requirements", "wheel", "runtime", *(each for each in stages if each.startswith("torch-"))}
    private = {"source", "compile", "extras", "extension-apex", "packages"}
    assert set(filter(has_fixed_times, stages)) == installs | private
    assert {stage for stage in stages if not is_shareable(stage)} == private | {"updated", "final"}


def pins_by_step(lock):
    files = context_files(CUDA, lock).items()
    return {name: json.loads(text)["pins"] for name, text in files if name.startswith(("steps/torch", "steps/extras-"))}


def test_the_parts_install_every_pin_once():
    names = [name for pins in pins_by_step(LOCK).values() for name in pins]
    assert sorted(names) == sorted([*LOCK.layer("torch"), *EXTRAS])


@pytest.mark.parametrize("name", ["six", "pytz"])
def test_one_bumped_package_changes_one_part(name):
    before, after = pins_by_step(LOCK), pins_by_step(bumped(name))
    assert len([step for step in after if after[step] != before[step]]) == 1
