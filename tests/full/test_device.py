"""`verify --device` with no card: on the CPU image, whose device is the CPU, and on a GPU image."""

import os
import stat
import subprocess
from pathlib import Path

import pytest

from opbake.host.engines import Sandbox
from opbake.model.accelerators.rocm import Rocm
from opbake.verify.cards import attach_device, find_nodes
from opbake.verify.facts import DeviceFacts
from opbake.verify.runners import ImageRunner
from tests.support.builds import verify
from tests.support.cli import checks, failing, opbake
from tests.support.images import build_image

FUSED_ADAM = "/opt/opbake/venv/lib/python3.11/site-packages/deepspeed/ops/adam/fused_adam.py"
# Puts back the old value of the last weight of each tensor that the condition picks.
SKIP_LAST = """
def _step(self, step=FusedAdam.step):
    picked = [p for group in self.param_groups for p in group["params"] if {}]
    before = [p.data[-1].clone() for p in picked]
    step(self)
    for p, value in zip(picked, before):
        p.data[-1] = value

FusedAdam.step = _step
"""


@pytest.mark.parametrize("check", ["numerics fused_adam", "numerics cpu_adam"])
def test_an_optimizer_is_compared_in_three_precisions(builder, cpu, check):
    found = checks(verify(builder, cpu["image"], "--device"))
    assert (found["driver"]["status"], found[check]["status"]) == ("skip", "pass")
    assert all(f"in {name}" in found[check]["message"] for name in ("fp32", "fp16", "bf16"))


@pytest.mark.parametrize(
    ("condition", "precision"),
    [("p.dtype == torch.bfloat16", "bf16"), ("p.dtype == torch.float16", "fp16"), ("p.numel() > 65536", "fp32")],
)
def test_one_wrong_element_in_one_precision_or_size_is_found(builder, cpu, condition, precision):
    patched = f"FROM {cpu['image']}\nUSER 0\nCOPY patch /\nRUN cat /patch >> {FUSED_ADAM}"
    image = build_image(builder, patched, {"patch": SKIP_LAST.format(condition)}).id
    try:
        report = verify(builder, image, "--op", "fused_adam", "--device", "--soak", "1s")
    finally:
        subprocess.run([builder.name, "rmi", image], capture_output=True)
    assert (failing(report), report["proof"]) == ({"numerics fused_adam"}, {"fused_adam": "loaded"})
    assert f"In {precision} its results differ" in checks(report)["numerics fused_adam"]["message"]
    assert checks(report)["soak"]["status"] == "skip"


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="This machine has a card.")
def test_a_gpu_image_with_no_card_exits_3(builder, cuda):
    ran = opbake("verify", cuda["image"], "--engine", builder.name, "--json", "--device", "--require", "computed")
    assert (ran.status, ran.json["error"]["code"]) == (3, "no-device")


@pytest.mark.skipif(os.geteuid() != 0, reason="Making a device file needs root.")
def test_the_group_of_a_device_is_found_and_joined(builder, cpu, tmp_path):
    """The stand-in for /dev/kfd is a second /dev/null that only one group may open."""
    node = tmp_path / "kfd"
    os.mknod(node, stat.S_IFCHR, os.makedev(1, 3))
    os.chown(node, 0, 4242)
    node.chmod(0o660)

    class StandIn(Rocm):
        device_nodes = ("/dev/kfd",)

        def device_flag_choices(self, engine):
            return (("--device=/dev/absent",), (f"--device={node}:/dev/kfd",))

    runner = attach_device(ImageRunner(builder, builder.inspect(cpu["image"]), "python3", Sandbox.STRICT), StandIn())
    assert runner.device_flags == (f"--device={node}:/dev/kfd", "--group-add=4242")
    nodes = DeviceFacts.parse(find_nodes(runner, StandIn()).stdout, "").nodes
    assert (nodes.present, nodes.closed) == (True, [])
