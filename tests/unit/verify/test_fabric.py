"""The fabric and the cards of a soak across nodes, on facts written out here.

NCCL cannot run without a card, so its log lines are made by filling in the format strings of NCCL, RCCL and
aws-ofi-nccl. The folders that stand in for /sys and /dev are made here too.
"""

from dataclasses import replace
from pathlib import Path

import pytest

from opbake.guest.soak.equipment import rdma_ports
from opbake.guest.soak.placing import environment
from opbake.guest.soak.soak_request import NODE_VARIABLE, Meeting, SoakRequest
from opbake.model.accelerators import ACCELERATORS
from opbake.verify.cards import device_of
from opbake.verify.expectation import Expectation
from opbake.verify.facts import DeviceFacts, Facts
from opbake.verify.observations import Evidence
from opbake.verify.rules.fabric import fabric
from opbake.verify.soak.measurements import RankState, RunEnd, RunFacts, SoakFacts
from opbake.verify.soak.node_facts import Equipment, Node, Port
from opbake.verify.soak.transport import Transport
from tests.support.cli import opbake

UP, DOWN = Port(name="mlx5_0:1", is_up=True, interfaces=["ib0"]), Port(name="mlx5_1:1", is_up=False)
IB_FOUND = "NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB ib0:192.0.2.1<0>"


def using(network):
    return f"Using network {network}"


def channel(network, ending=""):
    return f"Channel 00/0 : 1[1] -> 2[0] [send] via NET/{network}/0{ending}"


def libfabric(provider, network="Libfabric"):
    return [f"NET/OFI Selected provider is {provider}, fabric is {provider} (found 4 nics)", channel(network)]


def node(number, ports=(), cards=2, **variables):
    device = DeviceFacts.model_validate({"cards": {"status": "ok", "value": [{"name": "card"}] * cards}})
    return Node(f"node{number}", Equipment(ports=ports, variables=variables), device, ranks=2)


def judged(log=(), ports=(UP, DOWN), accelerator="cuda", nodes=None, cards="abcd", bandwidth=2.5e10):
    transport = Transport()
    for message in log:
        transport.read(f"[rank1]: node1:4242:4250 [1] NCCL INFO {message}")
    ranks = [RankState(step=60, phase="finishing", card=card, bus_bandwidth=bandwidth) for card in cards]
    run = RunFacts(None, 30, [], RunEnd(trouble="", ranks=ranks), transport=transport)
    nodes = nodes or (node(1, ports), node(2, ports))
    expected = Expectation(accelerator=ACCELERATORS[accelerator])
    return fabric(Evidence(Facts(), expected, soak=SoakFacts((run,), Path()), nodes=nodes))


@pytest.mark.parametrize(
    ("log", "status", "told"),
    [
        ([IB_FOUND, using("IB"), channel("IB", "/GDRDMA(PCI)/Shared")], "pass", "IB with GPUDirect, with a bus"),
        ([channel("IB", "(3)/GDRDMA comm 0x55d0 nRanks 04")], "pass", "bandwidth of 25 GB/s"),
        ([using("IBext_v8")], "pass", "over IBext_v8,"),
        ([using("Socket"), "Channel 00/0 : 1[1] -> 2[0] via P2P/MNNVL"], "pass", "over MNNVL,"),
        (libfabric("efa"), "pass", "Libfabric (efa)"),
        (libfabric("verbs;ofi_rxm", "OFI"), "pass", "OFI (verbs;ofi_rxm)"),
        (["NET/OFI Selected Provider is efa (found 4 nics)", using("AWS Libfabric")], "pass", "AWS Libfabric (efa)"),
        (["NET/IB : No device found.", using("Socket"), channel("Socket")], "fail", "node1 has RDMA on mlx5_0:1."),
        ([IB_FOUND, using("Socket"), channel("Socket", " comm 0x55d0 nRanks 04")], "fail", "over Socket,"),
        ([channel("IB"), channel("Socket")], "fail", "IB and Socket"),
        (libfabric("tcp"), "fail", "Libfabric (tcp)"),
        (libfabric("tcp;ofi_rxm", "AWS Libfabric"), "fail", "They use sockets"),
        ([libfabric("efa")[0], using("Socket")], "fail", "over Socket,"),
        ([using("Libfabric")], "skip", "cannot tell"),
        ([IB_FOUND], "skip", "NCCL does not name"),
    ],
)
def test_the_transport_on_nodes_that_have_adapters(log, status, told):
    found = judged(log)
    assert (found.status, told in found.message) == (status, True), found.message


def test_sockets_are_no_fault_where_no_port_is_up():
    assert judged([using("Socket")], ports=()).status == "pass"
    assert judged([using("Socket")], ports=(DOWN,)).status == "warn"


def test_the_node_whose_port_is_down_is_named():
    found = judged([using("Socket")], nodes=(node(1, [UP]), node(2, [DOWN])))
    assert (found.status, "No RDMA port is up on node2." in found.fix) == ("fail", True)


def test_gloo_passes_once_it_is_put_on_the_adapter():
    found = judged(accelerator="cpu")
    assert (found.status, "GLOO_SOCKET_IFNAME=ib0" in found.fix) == ("fail", True)
    nodes = tuple(node(number, [UP], GLOO_SOCKET_IFNAME="ib0") for number in (1, 2))
    assert judged(accelerator="cpu", nodes=nodes).status == "pass"


def test_ranks_that_never_talked_prove_nothing():
    assert judged([using("IB")], bandwidth=0).status == "skip"


@pytest.mark.parametrize(
    ("given", "cards", "status", "told"),
    [
        ("4,5", 0, "fail", "Rank 2 on node2 has no card: torch sees 0 card(s), with ROCR_VISIBLE_DEVICES=4,5 and"),
        ("1,2,3", 2, "fail", "node2 was given 3 cards, and torch sees 2"),
        ("0,1", 2, "pass", "over IB"),
    ],
)
def test_two_lists_of_cards_fail_only_when_they_hide_one(given, cards, status, told):
    second = node(2, cards=cards, ROCR_VISIBLE_DEVICES=given, CUDA_VISIBLE_DEVICES=given)
    found = judged([using("IB")], accelerator="rocm", nodes=(node(1), second))
    assert (found.status, told in found.message) == (status, True), found.message


def test_a_card_that_two_ranks_have_is_named():
    assert "Rank 3 on node2 has the card of rank 2" in judged(cards="abcc", bandwidth=0).message
    assert judged([using("IB")], cards=[""] * 4).status == "pass"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_ports_are_read_as_the_kernel_shows_them(tmp_path):
    write(tmp_path / "mlx5_0/ports/1/state", "4: ACTIVE\n")
    write(tmp_path / "mlx5_0/device/net/ib0/mtu")
    write(tmp_path / "mlx5_1/ports/1/state", "1: DOWN\n")
    assert [Port(**port) for port in rdma_ports(tmp_path)] == [UP, DOWN]


def gaudi_request(folder, modules, ranks):
    gaudi = ACCELERATORS["gaudi"]
    for number, module in enumerate(modules):
        write(folder / f"dev/accel{number}")
        write(folder / gaudi.module_id_file.format(f"accel{number}").lstrip("/"), f"{module}\n")
    device = replace(device_of(gaudi), nodes=(f"{folder}/dev/accel[0-9]*",))
    return SoakRequest(
        device, None, None, ranks, 1, 3, (), None, gaudi.modules_variable, f"{folder}{gaudi.module_id_file}"
    )


@pytest.mark.parametrize(
    ("modules", "ranks", "chosen"),
    [("54762031", 8, None), ("54762031", 4, "0,1,2,3"), ("5476", 4, "4,5,6,7"), ("312", 2, "2,3"), ("61", 2, "1,6")],
)
def test_gaudis_ranks_get_the_loopback_and_their_modules(tmp_path, modules, ranks, chosen):
    variables = environment(1, gaudi_request(tmp_path, modules, ranks), tmp_path)
    assert (variables["HCCL_SOCKET_IFNAME"], variables.get("HABANA_VISIBLE_MODULES")) == ("lo", chosen)


def test_on_a_node_the_jobs_own_variables_stay(tmp_path, monkeypatch):
    given = {NODE_VARIABLE: "1", "HABANA_VISIBLE_MODULES": "6,7", "HCCL_SOCKET_IFNAME": "eth1"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    request = replace(gaudi_request(tmp_path, "01234567", 2), meeting=Meeting(2, "node1", 20000))
    place = {"RANK": "3", "LOCAL_RANK": "1", "WORLD_SIZE": "4", "MASTER_ADDR": "node1"}
    assert (given | place).items() <= environment(3, request, tmp_path).items()


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        (["train.sif", "--nodes=2"], 2, "--nodes needs a soak"),
        (["train.sif", "--nodes=0", "--soak=1m"], 2, "--nodes is 0"),
        (["localhost/train", "--nodes=2", "--soak=1m"], 2, "--nodes needs a .sif file"),
        (["--python=.", "--nodes=2", "--soak=1m"], 2, "--nodes needs a .sif file"),
        (["train.sif", "--nodes=2", "--soak=1m"], 3, "`srun` is not on the PATH"),
    ],
)
def test_nodes_are_refused_where_they_cannot_work(arguments, status, told, tmp_path):
    ran = opbake("verify", *arguments, env={"PATH": str(tmp_path)})
    assert (ran.status, told in ran.stderr) == (status, True), ran.stderr
