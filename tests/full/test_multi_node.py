"""examples/multi-node.yaml: two containers train together. They share a network that has only loopback."""

import json
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from opbake.host.engines import Sandbox
from tests.support.cli import opbake
from tests.support.images import shell
from tests.support.processes import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
NODES = ("127.0.0.2", "127.0.0.3")
TRAIN = """
import json, os, pathlib, sys, time, deepspeed, torch
model = torch.nn.Linear(8, 8)
config = {"train_batch_size": 2, "optimizer": {"type": "Adam"}, "zero_optimization": {"stage": 2}}
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
before = model.weight.tolist()
torch.manual_seed(engine.global_rank)
for _ in range(3):
    engine.backward(engine(torch.randn(1, 8)).square().sum())
    engine.step()
result = {"uid": os.getuid(), "env": dict(os.environ), "before": before, "after": model.weight.tolist()}
pathlib.Path("/tmp/result.json").write_text(json.dumps(result))
"""


@pytest.fixture(scope="module")
def image(builder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("multi-node")
    shutil.copytree(EXAMPLES / "multi-node", folder / "multi-node")
    (folder / "matrix.yaml").write_text((EXAMPLES / "multi-node.yaml").read_text().replace("  cpu-", "  full-cpu-"))
    ran = opbake("build", "--engine", builder.name, "--accel", "cpu", cwd=folder)
    assert ran.status == 0, ran.stderr + ran.stdout
    return json.loads((folder / "dist/full-cpu-multi-node/report.json").read_text())["image"]


@pytest.fixture
def nodes(builder, image, tmp_path):
    """Returns a function that runs a command on a node."""
    key = "ssh-keygen -q -t ed25519 -N '' -f /tmp/key; cat /tmp/key"
    hostfile = "".join(f"{address} slots=1\n" for address in NODES)
    files = {"key": shell(builder, image, key, Sandbox.AS_BUILT) + "\n", "hostfile": hostfile, "train.py": TRAIN}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(0o644)
    mounts = [f"--volume={tmp_path / name}:{'/run/ssh' if name == 'key' else '/workspace'}/{name}:ro" for name in files]
    names = [f"node-{uuid.uuid4().hex}" for _ in NODES]

    def run(node, *command):
        command = [builder.name, "exec", names[node], *command]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)

    try:
        for name, address, network in zip(names, NODES, ("none", f"container:{names[0]}"), strict=True):
            flags = [*builder.run_flags(), "--detach", f"--name={name}", f"--network={network}", *mounts]
            settings = [f"--env=SSH_ADDRESS={address}", "--env=GLOO_SOCKET_IFNAME=lo", "--env=WITH_SPACES=a b=c"]
            subprocess.run([builder.name, "run", *flags, *settings, image], check=True)
        wait_until(lambda: all(run(0, "ssh", address, "true").returncode == 0 for address in NODES), 60)
        yield run
    finally:
        for name in reversed(names):
            subprocess.run([builder.name, "kill", name], capture_output=True)
            subprocess.run([builder.name, "rm", "--force", name], capture_output=True)


def test_the_image_holds_no_key(builder, image):
    assert shell(builder, image, "find /etc/ssh /root /home -name '*key*' -o -name 'id_*'", Sandbox.AS_ROOT) == ""


def test_two_nodes_train_together(builder, image, nodes):
    launched = nodes(0, "deepspeed", "--hostfile", "hostfile", "--master_addr", NODES[0], "train.py")
    assert launched.returncode == 0, launched.stdout
    ranks = [json.loads(nodes(node, "cat", "/tmp/result.json").stdout) for node in (0, 1)]
    # Each rank had data of its own, so the weights agree only if they shared their gradients.
    assert ranks[0]["before"] != ranks[0]["after"] == ranks[1]["after"]
    for node, rank in enumerate(ranks):
        expected = {"RANK": str(node), "WORLD_SIZE": "2", "SSH_ADDRESS": NODES[node], "WITH_SPACES": "a b=c"}
        expected |= builder.inspect(image).env
        assert (rank["uid"], {name: rank["env"].get(name) for name in expected}) == (10001, expected)
        assert set(nodes(node, "ps", "-C", "sshd", "-o", "uid=").stdout.split()) == {"10001"}
    # On Ctrl-C, the launcher stops the other nodes' ranks with it.
    assert nodes(0, "ssh", NODES[1], "pkill", "--version").returncode == 0
