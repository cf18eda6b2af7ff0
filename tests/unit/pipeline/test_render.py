import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbake.host.wheelhouse import stage, usable_files
from opbake.matrix.values import one_line
from opbake.model.errors import InvalidValue
from opbake.model.target import DeepSpeed
from opbake.pipeline.render import plan_build
from opbake.pipeline.render.output import write_context
from tests.support.pinned import TARGETS


def instructions(target):
    joined = plan_build(target).files["Containerfile"].replace("\\\n", "")
    return [line for line in joined.split("\n") if line and not line.startswith("#")]


def compile_request(target):
    return json.loads(plan_build(target).files["steps/compile.json"])


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_file_that_is_copied_is_in_the_context(target):
    files = plan_build(target).files
    copies = [line.split()[1:-1] for line in instructions(target) if re.match("COPY (?!--from)", line)]
    assert {source for sources in copies for source in sources} - files.keys() == {"guest", "guest/indexes"}


def test_rocm_compiles_as_cuda_in_the_vendors_image_and_ships_without_it():
    request, lines = compile_request(TARGETS["rocm"]), instructions(TARGETS["rocm"])
    assert (request["accelerator"], request["toolkit"], request["archs"]) == ("cuda", "hip", ["gfx90a", "gfx942"])
    parents = {words[3]: words[1] for words in map(str.split, lines) if words[0] == "FROM"}

    def root(stage):
        return root(parents[stage]) if stage in parents else stage

    assert (root("compile"), root("final")) == (TARGETS["rocm"].build_base, TARGETS["rocm"].base)


@pytest.mark.parametrize(("release", "index"), [("7.14", "whl-multi-arch"), ("10.0", "whl-next")])
def test_rocms_wheels_come_from_the_index_that_has_their_release(release, index):
    target = replace(TARGETS["rocm"], toolkit=release, toolchain="wheels", build_base="")
    assert json.loads(plan_build(target).files["steps/toolchain.json"])["routes"]["toolkit_index"].endswith(index)


def test_gaudi_leaves_fused_adam_to_the_vendor():
    assert [op["variable"] for op in compile_request(TARGETS["gaudi"])["ops"]] == ["DS_BUILD_CPU_ADAM"]


def test_a_deepspeed_bump_changes_only_its_source_and_the_labels():
    before, after = TARGETS["cuda"], replace(TARGETS["cuda"], deepspeed=DeepSpeed("0.20.2"))
    changed = {name for name, text in plan_build(after).files.items() if plan_build(before).files[name] != text}
    assert changed == {"Containerfile", "steps/source.json"}
    assert [line.split()[0] for line in instructions(after) if line not in instructions(before)] == ["LABEL", "LABEL"]


@given(st.text() | st.text("\\\"'$`\n\r #<"))
def test_no_accepted_value_adds_an_instruction(typed):
    try:
        value = one_line(typed)
    except InvalidValue:
        return
    plain, hostile = (replace(TARGETS["cpu"], env={"A": text, "B": "b"}, labels={"a": text}) for text in ("", value))
    assert [line.split()[0] for line in instructions(hostile)] == [line.split()[0] for line in instructions(plain)]


@pytest.mark.parametrize(("id", "gets_torch"), [("cpu", True), ("cuda", False)])
def test_only_usable_find_links_files_reach_the_context(id, gets_torch, tmp_path):
    target, torch = replace(TARGETS[id], torch="2.13.0"), "torch-2.13.0+cpu-cp311-cp311-manylinux_2_28_x86_64.whl"
    usable = {"six-1.17.0-py3-none-any.whl", "deepspeed-0.20.3.tar.gz"}
    for name in (torch, *usable, "a-1-cp312-cp312-linux_x86_64.whl", "a-1-cp311-cp311-win_amd64.whl", "notes.txt"):
        (tmp_path / name).touch()
    write_context(tmp_path / "context", plan_build(target).files)
    stage(usable_files(target, [tmp_path]), tmp_path / "context")
    staged = {path.name for path in tmp_path.glob("context/find-links/*/*")} - {"README"}
    assert staged == usable | ({torch} if gets_torch else set())
