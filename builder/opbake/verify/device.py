"""Giving the accelerator to a container, and asking what its ops do there."""

from dataclasses import replace

from opbake.host.process import Finished
from opbake.model.accelerators import Accelerator
from opbake.model.errors import Unavailable
from opbake.verify.evidence import Evidence
from opbake.verify.facts import DeviceFacts, Frameworks
from opbake.verify.runners import ImageRunner, Runner, probe_timeout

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


def examine_device(runner: Runner, evidence: Evidence) -> tuple[Runner, DeviceFacts]:
    """Also returns the runner, with the device attached."""
    accelerator, seconds = evidence.accelerator, probe_timeout()
    if isinstance(runner, ImageRunner) and accelerator.device_nodes:
        try:
            runner = attach_device(runner, accelerator)
        except _DriverTooOld as refusal:
            return runner, DeviceFacts(refusal=str(refusal))
    ops = [op.name for op in evidence.ops if (op.kernels or op.optimizers) and evidence.of(op).loaded.ok]
    request = device_request(accelerator) | {"ops": ops, "seconds": seconds}
    finished = runner.run("probe.on_device:main", request, seconds * (2 + len(ops)))
    facts = DeviceFacts.parse(finished.stdout, finished.error_line)
    if accelerator.device_nodes:
        require_card(facts, evidence)
    if facts.cards.value and evidence.facts.frameworks.versions:
        finished = runner.run("probe.frameworks:on_device", request | {"can_train": True}, 2 * seconds)
        trained = DeviceFacts.parse(finished.stdout, finished.error_line)
        frameworks = trained.frameworks or Frameworks()
        result = trained.ending if frameworks.result.status == "skip" else frameworks.result
        facts = facts.model_copy(update={"frameworks": frameworks.model_copy(update={"result": result})})
    return runner, facts


class _DriverTooOld(Exception):
    pass


def attach_device(runner: ImageRunner, accelerator: Accelerator) -> ImageRunner:
    """The engine may be on another machine, so only starting a container tells what works, and with which groups."""
    engine, errors = runner.engine.name, []
    for flags in accelerator.device_flag_choices(engine):
        finished = _find_nodes(replace(runner, device_flags=flags), accelerator)
        if finished.ok:
            groups = DeviceFacts.parse(finished.stdout, "").nodes.groups
            return replace(runner, device_flags=(*flags, *accelerator.group_flags(engine, groups)))
        if refusal := accelerator.driver_error(finished.stderr):
            raise _DriverTooOld(refusal)
        errors.append(f"with {flags[0]}: {finished.error_line}")
    message = f"{engine} cannot give a container a {accelerator.name} device ({'; '.join(errors)})."
    raise Unavailable(
        NO_DEVICE, message, f"Use an engine whose machine has a card, with {accelerator.device_prerequisites}."
    )


def with_locked_memory(runner: Runner, accelerator: Accelerator) -> Runner:
    """Offload to NVMe locks more than the usual 8 MiB. An engine that may not lift the limit is left as it is."""
    if not isinstance(runner, ImageRunner):
        return runner
    lifted = replace(runner, device_flags=(*runner.device_flags, "--ulimit=memlock=-1:-1"))
    return lifted if _find_nodes(lifted, accelerator).ok else runner


def _find_nodes(runner: ImageRunner, accelerator: Accelerator) -> Finished:
    return runner.run("probe.on_device:find_nodes", device_request(accelerator), probe_timeout())


def require_card(facts: DeviceFacts, evidence: Evidence) -> None:
    """A card that is there and fails is left to the rules."""
    name = evidence.accelerator.name
    if facts.count or (facts.cards.broke and facts.nodes.present and facts.count is None):
        return
    if facts.nodes.closed:
        message = f"The {name} device is there, but {', '.join(facts.nodes.closed[:4])} may not be opened."
        fix = "Join the group that owns it. Rootless Podman passes groups on only with the crun runtime."
        raise Unavailable(NO_DEVICE, message, fix)
    if not facts.nodes.present:
        fix = "Run this on a machine that has a card and its driver, or leave out --device and --soak."
        raise Unavailable(NO_DEVICE, f"No {name} device is present.", fix)
    if not evidence.accelerator.driver_mismatch(facts.driver, evidence.toolkit):
        message = f"The {name} driver is there, but torch finds no card: {facts.cards}"
        raise Unavailable(NO_DEVICE, message, "Check the vendor's monitor, and any *_VISIBLE_DEVICES variable.")
