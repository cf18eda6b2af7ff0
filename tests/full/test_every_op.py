"""Every op that opbake offers is compiled and loaded. ROCm's are in test_rocm_rehearsal.py."""

from packaging.version import Version

from opbake.model.ops import available_ops
from tests.support.environments import wheel, with_torch

RELEASE = "0.20.3"


def check_every_op(accelerator, report):
    assert set(report["proof"]) == {op.name for op in available_ops(accelerator, Version(RELEASE))}
    assert set(report["proof"].values()) == {"loaded", "computed"}


def test_every_op_for_cuda(pytestconfig, tmp_path):
    environment = with_torch(pytestconfig, "2.14.1")
    check_every_op("cuda", wheel(environment, tmp_path, "--op", "all", "--arch", "8.0", "--deepspeed", RELEASE))


def test_every_op_for_the_cpu(pytestconfig, tmp_path):
    environment = with_torch(pytestconfig, "2.13.0+cpu")
    check_every_op("cpu", wheel(environment, tmp_path, "--op", "all", "--deepspeed", RELEASE))
