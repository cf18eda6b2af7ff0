"""The arm64 CUDA image, built and verified under QEMU, and released together with the x86 one."""

import pytest

from tests.support.cli import checks, write_matrix
from tests.support.emulation import emulating, qemu_10

TARGET = {"accelerator": "cuda", "torch": "2.14.1", "archs": ["9.0"], "platform": "linux/arm64"}
PACKAGES = "/opt/opbake/venv/lib/python3.11/site-packages"
CPU_ADAM = "deepspeed/ops/adam/cpu_adam_op.cpython-311-aarch64-linux-gnu.so"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with emulating(qemu_10(), tmp_path_factory.mktemp("qemu")) as running:
        yield running


def build(machine, folder, name, **keys):
    write_matrix(folder, **{f"full-{name}": TARGET | keys})
    ran = machine.opbake("build", "--platform", "linux/arm64", "--json", cwd=folder)
    assert ran.status == 0, ran.stdout
    return ran.json["targets"][0]


@pytest.fixture(scope="module")
def built(machine, tmp_path_factory):
    return build(machine, tmp_path_factory.mktemp("arm64"), "arm64")


def test_it_is_built_verified_and_tagged_under_emulation(machine, built):
    assert built["proof"] == {"fused_adam": "loaded", "cpu_adam": "computed"}
    assert (built["platform"], built["emulated"], checks(built)["platform"]["status"]) == ("linux/arm64", True, "warn")
    assert "sm_90" in built["contents"]["ops"]["fused_adam"]
    inspected = machine.run("podman", "image", "inspect", "--format={{.Architecture}}", built["image"])
    assert inspected.stdout.strip() == "arm64"
