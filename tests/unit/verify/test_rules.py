"""The rules, on facts written out here around real libraries. tests/full shows them on real images."""

import json
import tracemalloc
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from opbake.guest.probe.isolation import FACT_MARK
from opbake.guest.probe.sending import parts
from opbake.model.checks import passed
from opbake.model.choices import Required
from opbake.model.errors import Unavailable
from opbake.model.ops import OPS
from opbake.model.platforms import PLATFORMS
from opbake.verify.cards import require_card
from opbake.verify.expectation import Expectation
from opbake.verify.facts import DeviceFacts, Facts
from opbake.verify.judge import _OP_RULES, judge
from opbake.verify.junit import junit_xml
from opbake.verify.observations import Evidence
from opbake.verify.soaking import count_ranks
from opbake.verify.training_config import TrainingConfig
from tests.support.cli import NATIVE
from tests.support.compilers import cpu_library, cuda_library
from tests.support.pinned import TARGETS

BUILT = replace(Expectation.of_target(TARGETS["cuda"], Required.LOADED), ops=(OPS["fused_adam"],))
BUILT = replace(BUILT, cpu_baseline=NATIVE.default_baseline)


def ok(value=None):
    return {"status": "ok", "value": value}


def error(detail):
    return {"status": "error", "detail": detail}


def library(path):
    return ok({"path": "op.so", "parts": list(parts(path, with_cpu_code=True))})


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return {
        "machine": {
            "python_version": "3.11",
            "processor": NATIVE.machine,
            "settings": {"DS_ACCELERATOR": "cuda"},
            "cpu_flags": ["avx2"],
        },
        "torch": {"version": "2.14.1+cu130", "toolkits": {"cuda": "13.0"}},
        "torch_archs": ["sm_80", "sm_90"],
        "record": {
            "version": "0.20.3",
            "installed_ops": {"fused_adam": 1},
            "accelerator_name": "cuda",
            "torch_info": {"version": "2.14", "cuda_version": "13.0"},
        },
        "packages": ok({"installed": {}, "examined": {}, "left_out": 0}),
        "triton": {"routed": ok(["aten::bmm"]), "built": ok()},
        **dict.fromkeys(("session", "imported", "imported_with_device"), ok()),
        "ops fused_adam library": library(cuda_library(tmp_path_factory.mktemp("op"), "sm_80 sm_90 compute_90")),
        "ops fused_adam loaded": ok({"path": "op.so", "names": []}),
    }


def parse(told, kind=Facts):
    lines = (f"noise\n{FACT_MARK}{json.dumps([*path.split(), value])}\n" for path, value in told.items())
    return kind.parse("".join(lines).encode(), "")


def verdict(told, expected=BUILT, strict=None):
    return judge(Evidence(parse(told), expected, parse(strict or told)))


def having(status, result):
    return {check.title for check in result.checks if check.status == status}


def test_what_could_not_run_is_skipped_not_passed(sound):
    result = verdict(sound)
    assert (result.ok, result.proof) == (True, {"fused_adam": "loaded"})
    assert having("skip", result) == {"numerics fused_adam"}


@pytest.mark.parametrize(
    ("change", "fails", "proof"),
    [
        ({"record accelerator_name": "cpu"}, "accelerator", "none"),
        ({"machine settings DS_ACCELERATOR": "cpu"}, "accelerator", "none"),
        ({"record torch_info version": "2.13"}, "abi", "none"),
        ({"record torch_info cuda_version": "12.6"}, "abi", "none"),
        ({"record version": "0.15.2"}, "versions", "loaded"),
        ({"torch version": "2.14.0"}, "versions", "loaded"),
        ({"record installed_ops fused_lamb": 1}, "versions", "loaded"),
        ({"torch_archs": ["sm_90"]}, "device-code", "loaded"),
        ({"imported_with_device": error("no nvcc")}, "import-with-device", "loaded"),
        ({"triton built": error("Failed to find C compiler")}, "runtime-jit", "loaded"),
        ({"frameworks": {"versions": {"accelerate": "1"}, "result": error("no")}}, "frameworks", "loaded"),
        ({"triton_can_compile": False}, "import-with-device", "loaded"),
        ({"ops fused_adam loaded": error("JitAttempted")}, "prebuilt fused_adam", "none"),
        ({"ops fused_adam loaded": ok({"path": "/tmp/jit.so", "names": []})}, "prebuilt fused_adam", "none"),
        ({"ops fused_adam computed": ok(0.001)}, "numerics fused_adam", "loaded"),
        ({"ops fused_adam computed": ok(float("nan"))}, "numerics fused_adam", "loaded"),
        ({"ops fused_adam computed": {"status": "crash", "detail": "SIGILL"}}, "numerics fused_adam", "loaded"),
    ],
)
def test_each_fault_fails_its_own_check(sound, change, fails, proof):
    result = verdict(sound | change)
    assert (having("fail", result), result.proof["fused_adam"], result.ok) == ({fails}, proof, False)


def test_a_cpu_below_the_baseline_cannot_judge_the_numbers(sound):
    crash = {"machine cpu_flags": [], "ops fused_adam computed": {"status": "crash", "detail": "SIGILL"}}
    assert "numerics fused_adam" in having("skip", verdict(sound | crash))


def test_a_build_needs_the_very_archs_and_another_image_only_enough(sound):
    assert having("fail", verdict(sound, replace(BUILT, archs=("8.6",)))) == {"device-code fused_adam"}
    assert having("fail", verdict(sound, replace(BUILT, archs=("8.0+PTX",)))) == {"device-code fused_adam"}
    assert verdict(sound, Expectation(archs=("sm_86",))).ok


def test_a_build_may_hold_no_arch_that_was_not_asked_for(sound):
    assert "sm_80, which was not asked" in verdict(sound, replace(BUILT, archs=("9.0+PTX",))).error.message
    assert verdict(sound, replace(BUILT, archs=("8.0", "9.0"))).ok


def test_with_tritons_overrides_off_a_missing_compiler_is_a_warning(sound):
    result = verdict(sound | {"triton": {"routed": ok([]), "built": error("Failed to find C compiler")}})
    assert (result.ok, having("warn", result)) == (True, {"runtime-jit"})


def test_a_second_deepspeed_is_named(sound):
    result = verdict(sound | {"record": {}, "deepspeed_folder": "/src/deepspeed"})
    assert "from /src/deepspeed" in result.error.message


def test_a_config_adds_to_the_labels_ops_and_never_leaves_none(tmp_path):
    (tmp_path / "config.json").write_text('{"zero_optimization": {"stage": 2}}')
    options = Expectation(configs=(TrainingConfig.read(tmp_path / "config.json"),))
    cuda = TARGETS["cuda"]
    assert Expectation.of_target(cuda).with_options(options).ops_on(cuda.accelerator) == cuda.ops
    assert options.ops_on(cuda.accelerator) == (OPS["fused_adam"],)


def test_an_op_whose_numbers_were_not_compared_is_not_soaked(sound, monkeypatch):
    monkeypatch.setattr("opbake.verify.judge._OP_RULES", (*_OP_RULES, ("soak", lambda *_: passed("It was called."))))
    assert verdict(sound).proof == {"fused_adam": "loaded"}
    assert verdict(sound | {"ops fused_adam computed": ok(0)}).proof == {"fused_adam": "soaked"}


def test_every_source_file_must_serve_the_arch(sound, tmp_path):
    uneven = {"ops fused_adam library": library(cuda_library(tmp_path, "sm_80 sm_90", "sm_80"))}
    assert having("fail", verdict(sound | uneven, Expectation(archs=("9.0",)))) == {"device-code fused_adam"}


def test_avx512_or_sve_fails_a_stated_baseline_and_warns_without_one(sound, tmp_path):
    wide = sound | {
        "ops fused_adam library": library(
            cpu_library(tmp_path, f"-march={NATIVE.baselines[-1].march}", machine=NATIVE.machine)
        )
    }
    assert "cpu-baseline fused_adam" in having("fail", verdict(wide))
    assert "cpu-baseline fused_adam" in having("warn", verdict(wide, Expectation()))


def test_what_works_only_as_root_is_blamed_on_privileges(sound):
    assert having("fail", verdict(sound, strict=sound | {"imported": error("denied")})) == {"unprivileged"}


@pytest.mark.parametrize("output", ["", f"{FACT_MARK}[1]\n", f'{FACT_MARK}["torch", 5]\n', f"{FACT_MARK}{{\n"])
def test_a_probe_that_says_nothing_useful_proves_nothing(output):
    result = judge(Evidence(Facts.parse(output.encode(), "killed"), BUILT))
    assert (result.ok, result.proof, having("pass", result)) == (False, {"fused_adam": "none"}, set())


def test_an_images_text_stays_text_in_junit(sound):
    result = verdict(sound | {"ops fused_adam loaded": error("\x1b[2J</failure>\x00&")})
    failure = ElementTree.fromstring(junit_xml("image", result.checks)).find(".//failure")
    assert failure.get("message") == "It does not load: </failure>&"


@pytest.mark.parametrize("filler", [b"\n", f"{FACT_MARK}[1,1]\n".encode(), b"[],"])
def test_a_huge_answer_is_not_blown_up_in_memory(filler):
    output = f'{FACT_MARK}["torch_archs", ['.encode() + filler * ((8 << 20) // len(filler)) + b"[]]]\n"
    tracemalloc.start()
    try:
        facts = Facts.parse(output, "")
        assert tracemalloc.get_traced_memory()[1] < len(output)
    finally:
        tracemalloc.stop()
    assert "malformed" in facts.import_failure


def test_an_images_text_is_cut_to_a_readable_length(sound):
    for answer in (error("x" * 10**6), ok({"path": "x" * 10**6, "names": []})):
        assert len(verdict(sound | {"ops fused_adam loaded": answer}).error.message) < 2100


def card(major, minor):
    return {"name": f"card {major}{minor}", "major": major, "minor": minor}


# Stand-in facts: no card has been at hand to give real ones.
A100 = {
    "nodes": {"present": True},
    "driver": "580.65.06",
    "count": 1,
    "cards": ok([card(8, 0)]),
    "computed fused_adam": ok({"fp32": 1e-7, "fp16": 5e-4, "bf16": 4e-3}),
}
UNUSABLE = {"nodes": {"present": True}, "count": 1, "cards": error("RuntimeError: no init")}


def on_device(told, of_device):
    return judge(Evidence(parse(told), BUILT, parse(told), parse(of_device, DeviceFacts)))


def test_a_sound_card_proves_the_op_computed(sound):
    result = on_device(sound, A100)
    assert (result.proof, having("skip", result)) == ({"fused_adam": "computed"}, set())
    assert {"driver", "card", "card fused_adam", "numerics fused_adam"} <= having("pass", result)


@pytest.mark.parametrize(
    ("of_device", "fails", "told"),
    [
        (UNUSABLE | {"driver": "550.54.15"}, {"driver"}, "needs driver 580 or later, and the machine has 550.54.15"),
        (UNUSABLE, {"driver"}, "no init"),
        ({"refusal": "unsatisfied condition: cuda>=13.0"}, {"driver"}, "cuda>=13.0"),
        (A100 | {"cards": ok([card(8, 0), card(7, 5)])}, {"card", "card fused_adam"}, "runs on 7.5"),
        (A100 | {"computed fused_adam": ok({"fp32": 0, "bf16": 0.1})}, {"numerics fused_adam"}, "In bf16"),
        (A100 | {"computed fused_adam": ok({"fp16": float("nan")})}, {"numerics fused_adam"}, "nan"),
        (A100 | {"computed fused_adam": ok({})}, {"numerics fused_adam"}, "fails"),
        (A100 | {"computed fused_adam": {"status": "hang", "detail": "no answer"}}, {"numerics fused_adam"}, "hung"),
        (A100 | {"computed": {}}, {"numerics fused_adam"}, "did not finish"),
        (A100 | {"cards": ok([card(8, 77)])}, {"driver"}, "malformed"),
    ],
)
def test_each_fault_of_a_device_fails_its_own_check(sound, of_device, fails, told):
    result = on_device(sound, of_device)
    assert having("fail", result) == fails
    assert told in result.error.message
    assert result.proof["fused_adam"] in ("none", "loaded")


def test_what_works_against_the_odds_is_a_warning(sound):
    """A forward-compatibility package lets an old driver serve, and a new card compiles the PTX."""
    assert having("warn", on_device(sound, A100 | {"driver": "535.1"})) == {"driver"}
    newer = on_device(sound | {"torch_archs": ["sm_80", "sm_90", "sm_120"]}, A100 | {"cards": ok([card(12, 0)])})
    assert (newer.ok, having("warn", newer)) == (True, {"card fused_adam"})


@pytest.mark.parametrize(
    ("of_device", "lack"),
    [
        ({"count": 0, "cards": ok([])}, "No cuda device is present"),
        (UNUSABLE | {"count": 0}, "torch finds no card"),
        (UNUSABLE | {"count": 0, "nodes": {"present": True, "closed": ["/dev/nvidia0"]}}, "/dev/nvidia0 may not"),
        (UNUSABLE | {"count": 0, "driver": "550.54"}, None),
        (UNUSABLE, None),
        (A100 | {"nodes": {"present": False}}, None),
    ],
)
def test_an_absent_card_is_the_machines_lack_and_a_failing_one_is_a_check(sound, of_device, lack):
    try:
        require_card(parse(of_device, DeviceFacts), Evidence(parse(sound), BUILT))
    except Unavailable as raised:
        assert lack and lack in raised.message
    else:
        assert lack is None


def test_each_rank_needs_a_card(sound):
    two = Evidence(parse(sound), BUILT, device=parse(A100 | {"cards": ok([card(8, 0)] * 2)}, DeviceFacts))
    assert (count_ranks(None, two), count_ranks(1, two)) == (2, 1)
    with pytest.raises(Unavailable, match="there are 2 cuda card"):
        count_ranks(3, two)


def test_an_op_or_an_image_for_the_other_platform_fails(sound, tmp_path):
    (other,) = set(PLATFORMS) - {NATIVE}
    foreign = sound | {"ops fused_adam library": library(cpu_library(tmp_path, machine=other.machine))}
    prebuilt = next(check for check in verdict(foreign).checks if check.id == "prebuilt")
    assert (prebuilt.status, f"is for {other.title}" in prebuilt.message) == ("fail", True)
    assert having("fail", verdict(sound, replace(BUILT, cpu_baseline=other.default_baseline))) == {"platform"}
    mislabelled = Evidence(parse(sound), BUILT, architecture=other.architecture)
    assert having("fail", judge(mislabelled)) == {"platform"}
    emulated = judge(replace(mislabelled, architecture=NATIVE.architecture, emulated=True))
    assert (emulated.ok, having("warn", emulated)) == (True, {"platform"})
