"""The stand-in kernels, on which the probe's calls are tested, against the C++ of DeepSpeed's releases."""

import ast
import functools
import re

import pytest

from opbake.model.ops import OPS
from tests.support.builds import BASES, unpack_release

pytestmark = pytest.mark.slow

NEWEST = "0.20.3"
BINDINGS = {
    "quantizer": "quantization/pt_binding.cpp",
    "fp_quantizer": "fp_quantizer/fp_quantize.cpp",
    "fused_glu": "module_inject/fused_glu.cu",
    "transformer_inference": "transformer/inference/csrc/pt_binding.cpp",
}
PYTHON_TYPES = {"int64_t": "int", "std::vector<at::Tensor>": "list", "quantize::Type": "Type"}
STAND_INS = {
    node.name: node.body
    for node in ast.parse((BASES / "stand_in_kernels.py").read_text()).body
    if isinstance(node, ast.ClassDef)
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    unpacked = functools.cache(lambda release: unpack_release(release, tmp_path_factory.mktemp("deepspeed")))
    return lambda release, op: (unpacked(release) / "csrc" / BINDINGS[op]).read_text()


def bound_parameters(text, name):
    """Find the function that `m.def` binds to a name, and return its parameters with their types in Python."""
    binding = re.search(rf'm\.def\(\s*"{name}"(?: #_name)?,[\s\\]*&(\w+)', text)
    assert binding, f"DeepSpeed binds no {name}."
    declared = re.search(rf"^\S+ {binding[1]}\(([^)]*)\)\s*{{", text, re.MULTILINE)[1]
    parameters = [parameter.replace("&", "").split() for parameter in declared.split(",")]
    return [(name, PYTHON_TYPES.get(kind, kind.rpartition("::")[2])) for *_, kind, name in parameters]


def test_every_op_that_the_probe_compares_has_a_stand_in():
    probe = (BASES.parents[1] / "builder/opbake/guest/probe/kernels.py").read_text()
    assert set(re.findall(r'"(\w+)": _Kernels', probe)) == STAND_INS.keys() == BINDINGS.keys()


@pytest.mark.parametrize(
    ("op", "release"), [(op, release) for op in BINDINGS for release in (OPS[op].since["cuda"], NEWEST)]
)
def test_the_stand_ins_take_what_deepspeeds_functions_take(source, op, release):
    for function in STAND_INS[op]:
        ours = [(parameter.arg, parameter.annotation.id) for parameter in function.args.args]
        assert ours == bound_parameters(source(release, op), function.name), function.name


@pytest.mark.parametrize("release", [OPS["quantizer"].since["cuda"], NEWEST])
def test_the_constants_that_the_probe_passes(source, release):
    assert "GATED_SILU = 4" in source(release, "transformer_inference")
    exported = r'\.value\("Symmetric".*\s*\.value\("Asymmetric".*\s*\.export_values\(\)'
    assert re.search(exported, source(release, "quantizer"))
