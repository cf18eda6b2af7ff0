"""Giving the accelerator to a container, and asking what its ops do there."""

import os
from collections.abc import Sequence
from dataclasses import replace

from opbake.guest.probe.probe_requests import Device, DeviceRequest
from opbake.guest.soak.soak_request import CARD_VARIABLES
from opbake.host.apptainer import Apptainer
from opbake.host.process import Finished
from opbake.model.accelerators import Accelerator
from opbake.model.errors import Unavailable
from opbake.model.text import first_few
from opbake.verify.facts import DeviceFacts, Frameworks
from opbake.verify.observations import Evidence
from opbake.verify.rules import layer_checks
from opbake.verify.runners import ImageRunner, Runner, probe_timeout

NO_DEVICE = "no-device"


class _DriverTooOld(Exception):
    pass


def device_of(accelerator: Accelerator) -> Device:
    return Device(
        name=accelerator.deepspeed_name,
        nodes=accelerator.device_nodes,
        kernel_module=accelerator.kernel_module,
        torch_plugins=accelerator.torch_plugins,
        collectives=accelerator.collectives,
        monitors=accelerator.monitors,
        log_variable=accelerator.log_variable,
        log_files=accelerator.log_files,
    )


def device_request(runner: Runner, accelerator: Accelerator, ops: Sequence[str] = ()) -> tuple[DeviceRequest, int]:
    """Return a request about the cards, with its time limit."""
    seconds = probe_timeout(runner)
    return DeviceRequest(device_of(accelerator), seconds, tuple(ops)), seconds * (2 + len(ops))


def ops_to_compare(evidence: Evidence) -> list[str]:
    ops = [op.name for op in evidence.ops if (op.kernels or op.optimizers) and evidence.of(op).loaded.ok]
    return ops + layer_checks.to_compare(evidence)


def probe_device(runner: Runner, accelerator: Accelerator, ops: Sequence[str] = ()) -> DeviceFacts:
    """Ask about the driver and the cards, and run these ops on the first card."""
    finished = runner.run("probe.on_device:main", *device_request(runner, accelerator, ops))
    return DeviceFacts.parse(finished.stdout, finished.error_line)


def examine_device(runner: Runner, evidence: Evidence) -> tuple[Runner, DeviceFacts]:
    """Run the checks that need the device. The runner that is returned has the device attached."""
    accelerator = evidence.accelerator
    if isinstance(runner, ImageRunner) and accelerator.device_nodes:
        try:
            runner = attach_device(runner, accelerator)
        except _DriverTooOld as refusal:
            return runner, DeviceFacts(refusal=str(refusal))
    facts = probe_device(runner, accelerator, ops_to_compare(evidence))
    if accelerator.device_nodes:
        require_card(facts, evidence)
    if facts.cards.value and evidence.facts.frameworks.versions:
        facts = with_frameworks(facts, runner.run("probe.frameworks:on_device", *device_request(runner, accelerator)))
    return runner, facts


def with_frameworks(facts: DeviceFacts, finished: Finished) -> DeviceFacts:
    """Add what the training frameworks did on the card."""
    trained = DeviceFacts.parse(finished.stdout, finished.error_line)
    frameworks = trained.frameworks or Frameworks()
    if frameworks.result.status == "skip":
        frameworks = frameworks.model_copy(update={"result": trained.ending})
    return facts.model_copy(update={"frameworks": frameworks})


def refuse_emulated_card(accelerator: Accelerator) -> None:
    if accelerator.device_nodes:
        message = f"An emulated image cannot use a {accelerator.name} card, as the driver is for this machine's CPU."
        raise Unavailable(
            NO_DEVICE, message, "Run this on a machine of the image's platform, or leave out --device and --soak."
        )


def attach_device(runner: ImageRunner, accelerator: Accelerator) -> ImageRunner:
    """Find the flags and groups that give a container the device, by trying: the engine may be on another machine."""
    engine, errors = runner.engine.name, []
    if engine == Apptainer.name:
        # Apptainer shares every card, and on a node of a cluster these say which ones are this job's.
        chosen = [f"--env={name}={os.environ[name]}" for name in CARD_VARIABLES if name in os.environ]
        return replace(runner, device_flags=(*accelerator.apptainer_flags, *chosen))
    for flags in accelerator.device_flag_choices(engine):
        finished = find_nodes(replace(runner, device_flags=flags), accelerator)
        if finished.ok:
            groups = DeviceFacts.parse(finished.stdout, "").nodes.groups
            return replace(runner, device_flags=(*flags, *accelerator.group_flags(engine, groups)))
        refusal = accelerator.driver_error(finished.stderr)
        if refusal:
            raise _DriverTooOld(refusal)
        errors.append(f"with {flags[0]}: {finished.error_line}")
    message = f"{engine} cannot give a container a {accelerator.name} device ({'; '.join(errors)})."
    fix = f"Use an engine whose machine has a card, with {accelerator.device_prerequisites}."
    raise Unavailable(NO_DEVICE, message, fix)


def with_locked_memory(runner: Runner, accelerator: Accelerator) -> Runner:
    """Lift the limit on locked memory, if the engine may. Offload to NVMe locks more than the usual 8 MiB."""
    if not isinstance(runner, ImageRunner):
        return runner
    lifted = replace(runner, device_flags=(*runner.device_flags, "--ulimit=memlock=-1:-1"))
    return lifted if find_nodes(lifted, accelerator).ok else runner


def find_nodes(runner: ImageRunner, accelerator: Accelerator) -> Finished:
    return runner.run("probe.on_device:find_nodes", *device_request(runner, accelerator))


def require_card(facts: DeviceFacts, evidence: Evidence) -> None:
    """Stop if the machine has no card to give. A card that is there and fails is left to the rules."""
    name = evidence.accelerator.name
    if facts.count or (facts.cards.broke and facts.nodes.present and facts.count is None):
        return
    if facts.nodes.closed:
        message = f"The {name} device is there, but {first_few(facts.nodes.closed, 4)} may not be opened."
        fix = "Join the group that owns it. Rootless Podman passes groups on only with the crun runtime."
        raise Unavailable(NO_DEVICE, message, fix)
    if not facts.nodes.present:
        fix = "Run this on a machine that has a card and its driver, or leave out --device and --soak."
        raise Unavailable(NO_DEVICE, f"No {name} device is present.", fix)
    if not evidence.accelerator.driver_mismatch(facts.driver, evidence.toolkit):
        message = f"The {name} driver is there, but torch finds no card: {facts.cards}"
        raise Unavailable(NO_DEVICE, message, "Check the vendor's monitor, and any *_VISIBLE_DEVICES variable.")
