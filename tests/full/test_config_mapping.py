"""`opbake ops` beside what DeepSpeed really loads, in a two-step run on a CPU image with no compiler."""

import json
import subprocess

import pytest

from tests.support.builds import CPU, build, verify
from tests.support.cli import checks, failing, opbake
from tests.support.images import build_image, shell

TRAIN = """
import json, sys, torch, deepspeed
from deepspeed.ops.op_builder.builder import OpBuilder
model = torch.nn.Linear(64, 64)
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config="/tmp/config.json")
for _ in range(2):
    engine.backward(engine(torch.randn(1, 64)).sum())
    engine.step()
print("loaded", *OpBuilder._loaded_ops)
"""
ONE_RANK = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 LOCAL_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=lo"
CPU_OFFLOAD = {"stage": 2, "offload_optimizer": {"device": "cpu"}}
NVME = {"device": "nvme", "nvme_path": "/var/tmp"}
RUNS = {
    "adam": ({"type": "aDaMw"}, {"stage": 2}),
    "torch-adam": ({"type": "Adam", "params": {"torch_adam": True}}, {"stage": 1}),
    "sgd": ({"type": "SGD", "params": {"lr": 0.1}}, {"stage": 0}),
    "adagrad": ({"type": "Adagrad"}, {"stage": 0}),
    "offloaded-adam": ({"type": "Adam"}, CPU_OFFLOAD),
    "old-spelling": ({"type": "Adam"}, {"stage": 2, "cpu_offload": True}),
    "offloaded-lion": ({"type": "Lion"}, CPU_OFFLOAD),
    "offloaded-adagrad": ({"type": "Adagrad"}, CPU_OFFLOAD),
    "parameters-on-cpu": ({"type": "Adam"}, {"stage": 3, "offload_param": {"device": "cpu"}}),
    "nvme-at-stage-2": ({"type": "Adam"}, {"stage": 2, "offload_optimizer": NVME}),
    "nvme-at-stage-3": ({"type": "Adam"}, {"stage": 3, "offload_optimizer": NVME}),
}


@pytest.fixture(scope="module")
def image(builder, tmp_path_factory):
    ops = ["fused_adam", "cpu_adam", "cpu_lion", "cpu_adagrad", "async_io", "reflow_cpu_adam"]
    return build(builder, tmp_path_factory.mktemp("ops"), "cpu-ops", CPU | {"ops": ops})["image"]


@pytest.mark.parametrize(("optimizer", "zero"), RUNS.values(), ids=RUNS)
def test_the_ops_named_are_the_ops_loaded(builder, image, optimizer, zero, tmp_path):
    config = {"train_batch_size": 1, "optimizer": optimizer, "zero_optimization": zero}
    (tmp_path / "config.json").write_text(json.dumps(config | {"zero_allow_untested_optimizer": True}))
    named = opbake("ops", tmp_path / "config.json", "--accel", "cpu", "--json").json

    script = f"cat > /tmp/config.json; {ONE_RANK} python3 -c '{TRAIN}'"
    printed = shell(builder, image, script, stdin=(tmp_path / "config.json").read_bytes())
    loaded = next(line.split()[1:] for line in printed.splitlines() if line.startswith("loaded"))
    assert set(loaded) == {*named["ops"], *named["maybe"]}


def test_pin_memory_fails_if_it_locks_nothing(builder, image, tmp_path):
    """It is here because this image has the op."""
    (tmp_path / "shim.c").write_text("int mlock(void) { return 0; }")
    subprocess.run(["cc", "-shared", "-nostdlib", tmp_path / "shim.c", "-o", tmp_path / "shim.so"], check=True)
    recipe = f"FROM {image}\nCOPY shim.so /\nENV LD_PRELOAD=/shim.so"
    shimmed = build_image(builder, recipe, {"shim.so": (tmp_path / "shim.so").read_bytes()})
    report = verify(builder, shimmed.id, "--op", "pin_memory")
    assert failing(report) == {"numerics pin_memory"}
    assert "has not locked" in checks(report)["numerics pin_memory"]["message"]
