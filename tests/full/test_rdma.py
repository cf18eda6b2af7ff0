"""The `rdma` check, with NVIDIA's NCCL wheel and Debian's RDMA packages on top of the CPU image."""

import json

import pytest

from opbake.host.engines import Sandbox
from opbake.model.accelerators import ACCELERATORS
from opbake.verify.expectation import Expectation
from opbake.verify.facts import Facts
from opbake.verify.observations import Evidence
from opbake.verify.rules.rdma_check import rdma
from opbake.verify.runners import bundle
from tests.support.broken import message
from tests.support.builds import CPU, build, verify
from tests.support.cli import checks, failing
from tests.support.images import build_image

LIBRARIES = "/usr/lib/x86_64-linux-gnu"
EXAMINE = """
import json, pathlib, sys
sys.stdin.buffer.readline()
pathlib.Path("/tmp/guest.zip").write_bytes(sys.stdin.buffer.read())
sys.path.insert(0, "/tmp/guest.zip")
from opbake_guest.probe.rdma import examine_rdma
print(json.dumps(examine_rdma()))
"""


@pytest.fixture(scope="module")
def with_nccl(builder, tmp_path_factory):
    target = CPU | {"rdma": True, "pip": ["nvidia-nccl-cu13==2.30.7"]}
    return build(builder, tmp_path_factory.mktemp("rdma"), "rdma", target)


@pytest.fixture
def facts_after(builder, with_nccl):
    def facts(script):
        command = ["sh", "-ec", f'{script}; exec python3 -c "$0"', EXAMINE]
        finished = builder.run(with_nccl["image"], command, Sandbox.AS_ROOT, stdin=bundle())
        assert finished.ok, finished.stderr
        return Facts(rdma={"status": "ok", "value": json.loads(finished.stdout.splitlines()[-1])})

    return facts


def test_debians_libraries_serve_nccl(with_nccl):
    assert checks(with_nccl)["rdma"]["status"] == "pass"
    required, _, optional = message(with_nccl, "rdma").partition("It can do without")
    assert "the 23 symbols that libnccl.so.2 requires" in required
    assert ("mlx5dv_reg_dmabuf_mr" in optional, "ibv_reg_dmabuf_mr" in optional) == (True, False)


@pytest.mark.parametrize(
    ("damage", "told"),
    [
        (f"rm {LIBRARIES}/libibverbs.so*", "libibverbs does not load"),
        (f"rm {LIBRARIES}/librdmacm.so*", "librdmacm does not load"),
        (f"rm {LIBRARIES}/libnl-route-3.so*", "libnl-route-3.so.200: cannot open"),
        ("dpkg --purge ibverbs-providers", "no provider that loads"),
        ("rm -r /etc/libibverbs.d", "no provider that loads"),
        ("rm /etc/libibverbs.d/mlx5.driver", "cannot load its provider mlx5"),
        (f"rm {LIBRARIES}/libibverbs/libmlx5-*", "cannot load its provider mlx5"),
        (
            f"sed -i --follow-symlinks s/ibv_event_type_str/ibv_event_type_stz/g {LIBRARIES}/libibverbs.so.1",
            "lacks ibv_event_type_str@IBVERBS_1.1",
        ),
        (
            rf"sed -i --follow-symlinks 's/IBVERBS_1\.1\x00/IBVERBS_9.1\x00/g' {LIBRARIES}/libibverbs.so.1",
            "lacks ibv_get_device_list@IBVERBS_1.1",
        ),
    ],
)
def test_what_would_leave_nccl_on_tcp(facts_after, damage, told):
    facts = facts_after(damage)
    finding = rdma(Evidence(facts, Expectation(rdma=True)))
    assert finding.status == "fail"
    assert told in finding.message
    assert rdma(Evidence(facts, Expectation(accelerator=ACCELERATORS["cuda"]))).status == "warn"
    assert rdma(Evidence(facts, Expectation(accelerator=ACCELERATORS["cuda"], rdma=False))) is None
    assert rdma(Evidence(facts, Expectation(accelerator=ACCELERATORS["cpu"]))) is None


@pytest.mark.parametrize(
    "change",
    [
        f"rm {LIBRARIES}/libibverbs/libmthca-*",
        "rm -r /etc/libibverbs.d; export RDMAV_DRIVERS=mlx5",
    ],
)
def test_an_odd_setup_that_serves_nccl(facts_after, change):
    assert rdma(Evidence(facts_after(change), Expectation(rdma=True))).status == "pass"


def test_an_image_that_has_lost_its_providers_fails(builder, with_nccl):
    image = build_image(builder, f"FROM {with_nccl['image']}\nUSER 0\nRUN dpkg --purge ibverbs-providers")
    assert failing(verify(builder, image.id)) == {"rdma"}
