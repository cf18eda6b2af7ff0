"""The verdict on flash-attn and causal-conv1d. tests/full/test_comparisons.py runs the comparisons themselves."""

from dataclasses import replace

import pytest

from opbake.model.accelerators import ACCELERATORS
from opbake.verify.cards import ops_to_compare
from opbake.verify.expectation import Expectation
from opbake.verify.facts import DeviceFacts, Facts
from opbake.verify.judge import judge
from opbake.verify.observations import Evidence

PREBUILT = Expectation(accelerator=ACCELERATORS["cuda"], packages=("flash_attn==2.8.3",))
CRASH = {"status": "crash", "detail": "SIGSEGV"}


def ok(value):
    return {"status": "ok", "value": value}


def errors(gradient):
    return ok({"fp16": {"output": 0.4, "gradient of k": 0.5}, "bf16": {"output": 0.4, "gradient of k": gradient}})


def evidence(outcome, expected=PREBUILT):
    installed = {"flash-attn": {"version": "2.8.3", "requires": "", "inherited": False}}
    examined = {"flash-attn": {"imports": {"flash_attn": ok("")}, "compiled_errors": {}, "libraries": []}}
    facts = Facts(packages=ok({"installed": installed, "examined": examined, "left_out": 0}))
    device = DeviceFacts(cards=ok([{"name": "H100", "major": 9}]), layers={"flash-attn": outcome}) if outcome else None
    return Evidence(facts, expected, device=device)


@pytest.mark.parametrize(
    ("outcome", "packages", "status", "proof", "says"),
    [
        (errors(1.5), PREBUILT.packages, "pass", "computed", "0.5 in fp16, 1.5 in bf16"),
        (errors(12), PREBUILT.packages, "fail", "loaded", "In bf16 its gradient of k has 12 times"),
        (errors(float("nan")), PREBUILT.packages, "fail", "loaded", "nan"),
        (CRASH, PREBUILT.packages, "fail", "loaded", "SIGSEGV"),
        (None, PREBUILT.packages, "skip", "loaded", "--device"),
        (errors(1.5), None, "pass", "computed", "match"),
        (errors(12), None, "fail", "loaded", "gradient of k"),
        (CRASH, None, "warn", "loaded", "SIGSEGV"),
    ],
)
def test_only_torchs_results_reach_computed(outcome, packages, status, proof, says):
    verdict = judge(evidence(outcome, replace(PREBUILT, packages=packages)))
    (check,) = [check for check in verdict.checks if check.title == "numerics flash-attn"]
    assert (check.status, verdict.proof["flash-attn"]) == (status, proof)
    assert says in check.message


def test_it_is_compared_only_on_a_gpu():
    assert ops_to_compare(evidence(None)) == ["flash-attn"]
    assert ops_to_compare(evidence(None, replace(PREBUILT, accelerator=ACCELERATORS["cpu"]))) == []
