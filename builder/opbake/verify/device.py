"""Handing the accelerator to an image, and asking what its ops do there."""

from dataclasses import replace

from opbake.accelerators import Accelerator
from opbake.errors import MachineLacks
from opbake.host.process import Finished
from opbake.verify.evidence import Evidence
from opbake.verify.facts import DeviceFacts
from opbake.verify.place import InImage, Place, seconds_per_question

NO_DEVICE = "no-device"


def device_request(accelerator: Accelerator) -> dict[str, object]:
    """What guest code must know of an accelerator, which it never tells by name."""
    return {
        "device": accelerator.deepspeed_name,
        "has_cards": bool(accelerator.device_nodes),
        "nodes": accelerator.device_nodes,
        "kernel_module": accelerator.kernel_module,
        "plugins": accelerator.torch_plugins,
        "backend": accelerator.collectives,
        "monitors": accelerator.monitors,
        "log_variable": accelerator.log_variable,
        "log_files": accelerator.log_files,
    }


def examine_device(place: Place, evidence: Evidence) -> tuple[Place, DeviceFacts]:
    """Also returns the place, now with the device in it."""
    accelerator, seconds = evidence.accelerator, seconds_per_question()
    if isinstance(place, InImage) and accelerator.device_nodes:
        try:
            place = hand_over(place, accelerator)
        except _DriverRefused as refusal:
            return place, DeviceFacts(refusal=str(refusal))
    ops = [op.name for op in evidence.ops if op.kernels and evidence.of(op).loaded.ok]
    request = device_request(accelerator) | {"ops": ops, "seconds": seconds}
    finished = place.run("probe.on_device:main", request, seconds * (2 + len(ops)))
    facts = DeviceFacts.parse(finished.stdout, finished.complaint)
    if accelerator.device_nodes:
        require_card(facts, evidence)
    return place, facts


class _DriverRefused(Exception):
    pass


def hand_over(place: InImage, accelerator: Accelerator) -> InImage:
    """The engine may be on another machine, so only starting a container tells what works, and with which groups."""
    engine, complaints = place.engine.name, []
    for flags in accelerator.hand_overs(engine):
        finished = _find_nodes(replace(place, hand_over=flags), accelerator)
        if finished.ok:
            groups = DeviceFacts.parse(finished.stdout, "").nodes.groups
            return replace(place, hand_over=(*flags, *accelerator.group_flags(engine, groups)))
        if refusal := accelerator.refusal_of_driver(finished.stderr):
            raise _DriverRefused(refusal)
        complaints.append(f"with {flags[0]}: {finished.complaint}")
    message = f"{engine} cannot give a container a {accelerator.name} device ({'; '.join(complaints)})."
    raise MachineLacks(
        NO_DEVICE, message, f"Use an engine whose machine has a card, with {accelerator.hand_over_needs}."
    )


def with_locked_memory(place: Place, accelerator: Accelerator) -> Place:
    """Offload to NVMe locks more than the usual 8 MiB. An engine that may not lift the limit is left as it is."""
    if not isinstance(place, InImage):
        return place
    lifted = replace(place, hand_over=(*place.hand_over, "--ulimit=memlock=-1:-1"))
    return lifted if _find_nodes(lifted, accelerator).ok else place


def _find_nodes(place: InImage, accelerator: Accelerator) -> Finished:
    return place.run("probe.on_device:find_nodes", device_request(accelerator), seconds_per_question())


def require_card(facts: DeviceFacts, evidence: Evidence) -> None:
    """A card that is there and fails is left to the rules."""
    name = evidence.accelerator.name
    if facts.count or (facts.cards.broke and facts.nodes.present and facts.count is None):
        return
    if facts.nodes.closed:
        message = f"The {name} device is there, but {', '.join(facts.nodes.closed[:4])} may not be opened."
        fix = "Join the group that owns it. Rootless Podman passes groups on only with the crun runtime."
        raise MachineLacks(NO_DEVICE, message, fix)
    if not facts.nodes.present:
        fix = "Run this on a machine that has a card and its driver, or leave out --device and --soak."
        raise MachineLacks(NO_DEVICE, f"No {name} device is present.", fix)
    if not evidence.accelerator.driver_mismatch(facts.driver, evidence.toolkit):
        message = f"The {name} driver is there, but torch finds no card: {facts.cards}"
        raise MachineLacks(NO_DEVICE, message, "Check the vendor's monitor, and any *_VISIBLE_DEVICES variable.")
