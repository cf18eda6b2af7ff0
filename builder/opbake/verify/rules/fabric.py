"""Does each rank have a card of its own, and do the nodes talk over their RDMA adapters?"""

from collections.abc import Sequence

from opbake.guest.soak.soak_request import CARD_VARIABLES
from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.model.text import first_few
from opbake.verify.observations import Evidence
from opbake.verify.soak.measurements import RankState, RunFacts
from opbake.verify.soak.node_facts import Node, Port
from opbake.verify.soak.transport import Kind

_ONE_VARIABLE = (
    "Set only one of them: HIP applies the others to the cards that ROCR_VISIBLE_DEVICES leaves. "
    "If Slurm sets both, its gres.conf needs Flags=amd_gpu_env."
)
_ASK_FOR_CARDS = "Ask Slurm for a card for each rank, as with SLURM_GPUS_PER_NODE=8, or lower --ranks."
_WHY_SOCKETS = (
    "Read the NET/ lines in soak.log. The image needs the RDMA libraries, or for EFA the aws-ofi-nccl plugin, "
    "and NCCL_IB_DISABLE, NCCL_IB_HCA, NCCL_NET and FI_PROVIDER must not rule the adapters out."
)


def fabric(evidence: Evidence) -> Finding | None:
    if not evidence.nodes:
        return None
    runs = evidence.soak.runs if evidence.soak else ()
    fault = missing_card(evidence) or _shared_card(runs, evidence.nodes)
    if fault:
        return fault
    if len(evidence.nodes) == 1:
        return skipped("The ranks are all on one node.")
    measured = [facts for facts in runs if facts.bus_bandwidth]
    if not measured:
        return skipped(f"Not run: {evidence.why_no_soak or 'the ranks did not finish an all-reduce.'}")
    return _judge_transport(evidence, measured[0])


def missing_card(evidence: Evidence) -> Finding | None:
    """Find the first node on which torch sees fewer cards than it has ranks, or than its variables give it."""
    if not evidence.accelerator.device_nodes:
        return None
    for number, node in enumerate(evidence.nodes):
        sees = f"torch sees {node.cards} card(s){_with_variables(node)}"
        given = min((len(value.split(",")) for value in _card_variables(node).values() if value), default=0)
        if node.cards < node.ranks:
            message = f"Rank {number * node.ranks + node.cards} on {node.name} has no card: {sees}."
            return failed(message, _card_fix(node, _ASK_FOR_CARDS))
        if node.cards < given and _has_two_lists(node) and evidence.accelerator.torch_toolkit == "hip":
            return failed(f"{node.name} was given {given} cards, and {sees}.", _ONE_VARIABLE)
    return None


def _card_variables(node: Node) -> dict[str, str]:
    return {name: value for name, value in node.equipment.variables.items() if name in CARD_VARIABLES}


def _with_variables(node: Node) -> str:
    settings = " and ".join(f"{name}={value}" for name, value in _card_variables(node).items())
    return f", with {settings}" if settings else ""


def _has_two_lists(node: Node) -> bool:
    return "ROCR_VISIBLE_DEVICES" in _card_variables(node) and len(_card_variables(node)) > 1


def _card_fix(node: Node, usual: str) -> str:
    return f"{usual} On AMD's cards, these variables may clash. {_ONE_VARIABLE}" if _has_two_lists(node) else usual


def _shared_card(runs: Sequence[RunFacts], nodes: Sequence[Node]) -> Finding | None:
    ranks: list[RankState] = runs[0].outcome.ranks if runs and runs[0].outcome else []
    owners: dict[str, int] = {}
    for number, rank in enumerate(ranks):
        owner = owners.setdefault(rank.card, number)
        if rank.card and owner != number:
            node = nodes[number // nodes[0].ranks]
            message = f"Rank {number} on {node.name} has the card of rank {owner}{_with_variables(node)}."
            return failed(message, _card_fix(node, "Let Slurm set the variables that choose the cards."))
    return None


def _judge_transport(evidence: Evidence, facts: RunFacts) -> Finding:
    nodes, backend = evidence.nodes, evidence.accelerator.collectives
    networks = {"gloo's TCP sockets": Kind.SOCKETS} if backend == "gloo" else facts.transport.networks()
    names = " and ".join(networks) or f"a transport that {backend.upper()} does not name"
    direct = " with GPUDirect" if facts.transport.is_direct else ""
    use = f"{len(nodes)} nodes talk over {names}{direct}, with a bus bandwidth of {facts.bus_bandwidth / 1e9:.3g} GB/s"
    kinds = set(networks.values())
    if kinds == {Kind.RDMA}:
        return passed(f"{use} in an all-reduce.")
    equipped = [node for node in nodes if node.equipment.ports]
    if not equipped:
        return passed(f"{use} in an all-reduce. They have no RDMA adapter.")
    if Kind.SOCKETS not in kinds:
        return skipped(f"{use} in an all-reduce. opbake cannot tell whether that uses their RDMA adapters.")
    able = [node for node in nodes if _live_ports(node)]
    if not able:
        down = f"Every RDMA port is down, such as {equipped[0].equipment.ports[0].name} on {equipped[0].name}"
        return warned(f"{use} in an all-reduce. {down}.", "If they should be up, tell the cluster's administrators.")
    if backend == "gloo" and all(map(_has_gloo_on_adapter, nodes)):
        return passed(f"{use} in an all-reduce. The sockets are on the RDMA adapters, as gloo has no other transport.")
    ports = ", ".join(port.name for port in _live_ports(able[0])[:8])
    message = f"{use} in an all-reduce. They use sockets, although {able[0].name} has RDMA on {ports}."
    return failed(message, _sockets_fix(nodes, backend))


def _live_ports(node: Node) -> list[Port]:
    return [port for port in node.equipment.ports if port.is_up]


def _interfaces(node: Node) -> list[str]:
    return [interface for port in _live_ports(node) for interface in port.interfaces]


def _has_gloo_on_adapter(node: Node) -> bool:
    return set(node.equipment.variables.get("GLOO_SOCKET_IFNAME", "").split(",")) <= set(_interfaces(node))


def _sockets_fix(nodes: Sequence[Node], backend: str) -> str:
    unable = [node.name for node in nodes if not _live_ports(node)]
    if unable:
        return f"No RDMA port is up on {first_few(unable, 8)}. Have that mended, or soak on other nodes."
    if backend != "gloo":
        return _WHY_SOCKETS
    interfaces = _interfaces(nodes[0])
    if interfaces:
        return f"gloo has only sockets. Put them on the adapters with GLOO_SOCKET_IFNAME={interfaces[0]}."
    return "gloo has only sockets, and these adapters carry no IP. To prove the fabric, soak an image for GPUs."
