"""The device checks and the soak, for an image that has been probed."""

from dataclasses import replace

from opbake.explain import explain_file
from opbake.host.engines import Sandbox
from opbake.host.engines.emulation import SLOWDOWN
from opbake.model.checks import Check, Status
from opbake.model.errors import Unavailable
from opbake.verify.cards import NO_DEVICE, examine_device, refuse_emulated_card
from opbake.verify.device_options import DeviceRun
from opbake.verify.judge import judge
from opbake.verify.node_checks import examine_nodes
from opbake.verify.nodes import on_nodes
from opbake.verify.observations import Evidence
from opbake.verify.probing import read_libraries
from opbake.verify.rules.fabric import missing_card
from opbake.verify.rules.soak_checks import summary
from opbake.verify.runners import CommandRunner, ImageRunner, Runner
from opbake.verify.soaking import LOG_NAME, soak
from opbake.verify.user_checks import causes_in, run_user_checks
from opbake.verify.verdict import Verdict

# An image that is not the version asked for, or needs root, can still show how it trains.
_DO_NOT_PREVENT_TRAINING = (
    "labels", "versions", "unprivileged", "device-code", "cpu-baseline", "import-with-device", "packages", "user",
    "start", "rdma",
)  # fmt: skip


def conclude(runner: Runner, evidence: Evidence, device_run: DeviceRun | None) -> Verdict:
    """Read the packages' libraries, run the device checks and the soak if they were asked for, and judge it all."""
    evidence = replace(evidence, libraries=read_libraries(runner, evidence))
    if device_run and device_run.options.uses_device:
        evidence = _with_device(runner, evidence, device_run)
    verdict = replace(judge(evidence), causes=tuple(causes_in(evidence.user_checks.values())))
    if device_run is None or evidence.soak is None:
        return verdict
    failed = any(check.id == "soak" and check.status is Status.FAIL for check in verdict.checks)
    causes = explain_file(device_run.folder / LOG_NAME) if failed else []
    return replace(verdict, soak=summary(evidence.soak), causes=(*causes, *verdict.causes))


def _failures(evidence: Evidence) -> list[Check]:
    """List the checks that have failed so far. What is required may still be reached."""
    return [check for check in judge(evidence).checks if check.status is Status.FAIL and check.id != "require"]


def _obstacle(evidence: Evidence) -> str:
    """Say which failed check keeps the image from training, if any does."""
    titles = [check.title for check in _failures(evidence) if check.id not in _DO_NOT_PREVENT_TRAINING]
    return f"the check `{titles[0]}` failed" if titles else ""


def _without_device(evidence: Evidence, device_run: DeviceRun, reason: str) -> Evidence:
    return replace(evidence, why_no_device=reason, why_no_soak=reason if device_run.options.soak_seconds else "")


def _with_device(runner: Runner, evidence: Evidence, device_run: DeviceRun) -> Evidence:
    if evidence.facts.import_failure:
        return _without_device(evidence, device_run, "DeepSpeed does not import.")
    try:
        if evidence.emulated:
            refuse_emulated_card(evidence.accelerator)
            options = replace(device_run.options, stall_seconds=device_run.options.stall_seconds * SLOWDOWN)
            device_run = replace(device_run, options=options)
        if device_run.options.nodes and isinstance(runner, ImageRunner):
            return _on_nodes(runner, evidence, device_run)
        return _on_this_machine(runner, evidence, device_run)
    except Unavailable as lack:
        # As between targets, a broken image wins over a machine that lacks something.
        if lack.code == NO_DEVICE and _failures(evidence):
            return _without_device(evidence, device_run, lack.message)
        raise


def _on_this_machine(runner: Runner, evidence: Evidence, device_run: DeviceRun) -> Evidence:
    device_run.on_stage("checking the device")
    runner, device = examine_device(runner, evidence)
    evidence = replace(evidence, device=device)
    if isinstance(runner, ImageRunner) and not device.refusal:
        evidence = _with_user_checks(runner, evidence)
    if not device_run.options.soak_seconds:
        return evidence
    obstacle = _obstacle(evidence)
    if obstacle:
        return replace(evidence, why_no_soak=f"{obstacle}.")
    return replace(evidence, soak=soak(runner, evidence, device_run))


def _on_nodes(image: ImageRunner, evidence: Evidence, device_run: DeviceRun) -> Evidence:
    obstacle = _obstacle(evidence)
    if obstacle:
        # It is not worth a wait in the queue.
        return _without_device(evidence, device_run, f"{obstacle}.")
    flags = list(evidence.accelerator.apptainer_flags)
    if image.sandbox is not Sandbox.STRICT or any(check.device for check in evidence.expected.checks):
        flags.append("--writable-tmpfs")
    with on_nodes(image, flags, device_run) as runner:
        device_run.on_stage("checking the devices")
        nodes = examine_nodes(runner, evidence, device_run.options.ranks)
        evidence = _with_user_checks(runner, evidence)
        # Judging is slow, and like nodes give the same facts.
        unlike = {node.device.model_dump_json(): node for node in reversed(nodes)}
        for node in sorted(unlike.values(), key=nodes.index):
            obstacle = _obstacle(replace(evidence, device=node.device))
            if obstacle:
                return replace(evidence, nodes=nodes, device=node.device, why_no_soak=f"{obstacle} on {node.name}.")
        evidence = replace(evidence, nodes=nodes, device=nodes[0].device)
        if missing_card(evidence):
            return replace(evidence, why_no_soak="the check `fabric` failed.")
        return replace(evidence, soak=soak(runner, evidence, device_run))


def _with_user_checks(runner: CommandRunner, evidence: Evidence) -> Evidence:
    results = run_user_checks(runner, evidence.expected.checks, device=True)
    return replace(evidence, user_checks={**evidence.user_checks, **results})
