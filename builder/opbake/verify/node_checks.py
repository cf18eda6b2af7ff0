"""The checks that need the device, run on every node of a Slurm job."""

from dataclasses import replace

from pydantic import ValidationError

from opbake.guest.protocol import Request
from opbake.guest.soak.soak_request import EVENT_MARK
from opbake.host.process import Finished
from opbake.model.errors import Unavailable
from opbake.verify.cards import NO_DEVICE, device_request, ops_to_compare, with_frameworks
from opbake.verify.facts import DeviceFacts
from opbake.verify.nodes import NodesRunner
from opbake.verify.observations import Evidence
from opbake.verify.runners import probe_timeout
from opbake.verify.soak.node_facts import Equipment, Node
from opbake.verify.soaking import RANKS_ON_CPU


def examine_nodes(runner: NodesRunner, evidence: Evidence, ranks: int | None) -> tuple[Node, ...]:
    """Ask every node about its adapters and its cards, and run the ops on the first card of each."""
    accelerator = evidence.accelerator
    described = runner.run_everywhere("soak.equipment:describe", Request(), probe_timeout())
    probed = runner.run_everywhere(
        "probe.on_device:main", *device_request(runner, accelerator, ops_to_compare(evidence))
    )
    devices = [DeviceFacts.parse(finished.stdout, finished.error_line) for finished in probed]
    if accelerator.device_nodes and not any(device.nodes.present for device in devices):
        message = f"No {accelerator.name} device is present on {', '.join(runner.names)}."
        raise Unavailable(NO_DEVICE, message, "Ask Slurm for cards, as with SLURM_PARTITION and SLURM_GPUS_PER_NODE.")
    if all(device.cards.value for device in devices) and evidence.facts.frameworks.versions:
        trained = runner.run_everywhere("probe.frameworks:on_device", *device_request(runner, accelerator))
        devices = list(map(with_frameworks, devices, trained))
    equipment = map(_equipment, runner.names, described)
    nodes = [Node(*facts, ranks=0) for facts in zip(runner.names, equipment, devices, strict=True)]
    # A node that shows fewer cards than the others has lost one, which must not go unnoticed.
    usual = max(1, *(node.cards for node in nodes)) if accelerator.device_nodes else RANKS_ON_CPU
    return tuple(replace(node, ranks=ranks or usual) for node in nodes)


def _equipment(node: str, finished: Finished) -> Equipment:
    try:
        return Equipment.model_validate_json(finished.stdout.rpartition(EVENT_MARK.encode())[2].partition(b"\n")[0])
    except ValidationError as error:
        message = f"The adapters of {node} cannot be listed: {finished.error_line}"
        raise Unavailable("slurm-failed", message, "Check that the container can read /sys there.") from error
