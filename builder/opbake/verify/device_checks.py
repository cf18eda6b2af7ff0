"""The device checks and the soak, for an image that has been probed."""

from dataclasses import replace

from opbake.explain import explain_file
from opbake.model.checks import Check, Status
from opbake.model.errors import Unavailable
from opbake.verify.cards import NO_DEVICE, examine_device
from opbake.verify.device_options import DeviceRun
from opbake.verify.judge import judge
from opbake.verify.observations import Evidence
from opbake.verify.rules.soak_checks import summary
from opbake.verify.runners import ImageRunner, Runner
from opbake.verify.soaking import LOG_NAME, soak
from opbake.verify.user_checks import causes_in, run_user_checks
from opbake.verify.verdict import Verdict

# An image that is not the version asked for, or needs root, can still show how it trains.
_DO_NOT_PREVENT_TRAINING = (
    "labels", "versions", "unprivileged", "device-code", "cpu-baseline", "import-with-device", "packages", "user",
)  # fmt: skip


def conclude(runner: Runner, evidence: Evidence, device_run: DeviceRun | None) -> Verdict:
    """Run the device checks and the soak, if they were asked for, and judge everything."""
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


def _with_device(runner: Runner, evidence: Evidence, device_run: DeviceRun) -> Evidence:
    def without_device(reason: str) -> Evidence:
        return replace(evidence, why_no_device=reason, why_no_soak=reason if device_run.options.soak_seconds else "")

    if evidence.facts.import_failure:
        return without_device("DeepSpeed does not import.")
    device_run.on_stage("checking the device")
    try:
        runner, device = examine_device(runner, evidence)
    except Unavailable as lack:
        # As between targets, a broken image wins over a machine that lacks something.
        if lack.code == NO_DEVICE and _failures(evidence):
            return without_device(lack.message)
        raise
    evidence = replace(evidence, device=device)
    if isinstance(runner, ImageRunner) and not device.refusal:
        results = run_user_checks(runner, evidence.expected.checks, device=True)
        evidence = replace(evidence, user_checks={**evidence.user_checks, **results})
    if not device_run.options.soak_seconds:
        return evidence
    for check in _failures(evidence):
        if check.id not in _DO_NOT_PREVENT_TRAINING:
            return replace(evidence, why_no_soak=f"the check `{check.title}` failed.")
    return replace(evidence, soak=soak(runner, evidence, device_run))
