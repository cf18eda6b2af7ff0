"""The comparisons that `--device` makes, on the CPU: real ops where they run there, and stand-ins for the others."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import opbake
from opbake.model.accelerators import ACCELERATORS
from opbake.verify.cards import probe_device
from opbake.verify.rules.layer_checks import TOLERANCE
from opbake.verify.rules.on_cards import KERNEL_TOLERANCES, TOLERANCES
from opbake.verify.runners import LocalRunner
from tests.support.builds import BASES
from tests.support.environments import packages, virtualenv, wheel, with_torch

PRECISIONS = {
    "quantizer": {"fp16"},
    "fp_quantizer": {"bf16"},
    "fused_glu": {"bf16"},
    "transformer_inference": {"fp32", "fp16", "bf16"},
}
FAULTS = {
    "quantizer:dequantize": {"fp16"},
    "fp_quantizer:dequantize": {"bf16"},
    "fused_glu:silu_mul": {"bf16"},
    "fused_glu:grouped_linear": {"bf16"},
    "transformer_inference:layer_norm": {"fp32", "fp16", "bf16"},
    "transformer_inference:rms_norm": {"fp32", "fp16", "bf16"},
    "transformer_inference:gated_activation": {"fp32", "fp16", "bf16"},
    "transformer_inference:bias_gelu_fp32": {"fp32"},
    "transformer_inference:bias_relu_fp16": {"fp16"},
    "transformer_inference:softmax_bf16": {"bf16"},
}
ATTENTION = {"output", "gradient of q", "gradient of k", "gradient of v"}
LAYER_FAULTS = {
    "flash-attn:": set(),
    "flash-attn:k": {"gradient of k"},
    "flash-attn:mask": ATTENTION,
    "flash-attn:packing": ATTENTION,
    "causal-conv1d:": set(),
    "causal-conv1d:bias": {"gradient of bias"},
    "causal-conv1d:silu": {"gradient of x", "gradient of weight", "gradient of bias"},
}
OFFLOADED = ["cpu_adam", "cpu_lion", "cpu_adagrad"]


def beyond(tolerances, differences):
    return {precision for precision, difference in differences.items() if not difference <= tolerances[precision]}


def run_stand_in(config, script, cases):
    command = [with_torch(config, "2.13.0+cpu") / "bin/python", "-B", BASES / script]
    env = os.environ | {"CASES": " ".join(cases), "PYTHONPATH": str(Path(opbake.__file__).parents[1])}
    return json.loads(subprocess.check_output(command, env=env))


@pytest.fixture(scope="module")
def compared(pytestconfig):
    return run_stand_in(pytestconfig, "stand_in_kernels.py", [*(f"{op}:" for op in PRECISIONS), *FAULTS])


def test_a_wrong_pass_of_a_layer_is_found_and_a_sound_one_passes(pytestconfig):
    found = {}
    for case, precisions in run_stand_in(pytestconfig, "stand_in_layers.py", LAYER_FAULTS).items():
        assert "bf16" in precisions
        errors = [pair for results in precisions.values() for pair in results.items()]
        found[case] = {result for result, error in errors if not error <= TOLERANCE}
    assert found == LAYER_FAULTS


@pytest.mark.parametrize("op", PRECISIONS)
def test_the_references_agree_with_torchs_operators(compared, op):
    differences = compared[f"{op}:"]
    assert (differences.keys(), beyond(KERNEL_TOLERANCES, differences)) == (PRECISIONS[op], set())


@pytest.mark.parametrize("fault", FAULTS)
def test_one_wrong_value_fails(compared, fault):
    assert beyond(KERNEL_TOLERANCES, compared[fault]) == FAULTS[fault]


def test_the_offloaded_optimizers_in_three_precisions(pytestconfig, tmp_path):
    environment = virtualenv(tmp_path / "venv", over=with_torch(pytestconfig, "2.13.0+cpu"))
    wheel(environment, tmp_path, "--op", ",".join(OFFLOADED), "--install")

    def failures():
        computed = probe_device(LocalRunner(environment / "bin/python"), ACCELERATORS["cpu"], OFFLOADED).computed
        assert all((computed[op].value or {}).keys() == TOLERANCES.keys() for op in OFFLOADED), computed
        return {(op, precision) for op in OFFLOADED for precision in beyond(TOLERANCES, computed[op].value)}

    assert failures() == set()
    skip_bf16 = "lambda self, step=DeepSpeedCPULion.step: self.param_groups[0]['params'][0].dtype == torch.bfloat16"
    with (packages(environment) / "deepspeed/ops/lion/cpu_lion.py").open("a") as file:
        file.write(f"\nDeepSpeedCPULion.step = {skip_bf16} or step(self)\n")
    assert failures() == {("cpu_lion", "bf16")}
