"""Putting an image that has been probed through its gate."""

from dataclasses import replace

from opbake.errors import MachineLacks
from opbake.explain import explain_file
from opbake.verify.device import NO_DEVICE, examine_device
from opbake.verify.evidence import Evidence
from opbake.verify.gate import Trial
from opbake.verify.judge import judge
from opbake.verify.place import Place
from opbake.verify.rules.soak import summary
from opbake.verify.soak.running import LOG_NAME, soak
from opbake.verify.verdict import Check, Status, Verdict

# An image that is not the version asked for, or needs root, can still show how it trains.
_HARMLESS_TO_TRAINING = ("versions", "unprivileged", "device-code", "cpu-baseline", "import-with-device")


def conclude(place: Place, evidence: Evidence, trial: Trial | None) -> Verdict:
    if trial is None or not trial.gate.uses_device:
        return judge(evidence)
    evidence = _with_device(place, evidence, trial)
    verdict = judge(evidence)
    if evidence.soak is None:
        return verdict
    failed = any(check.id == "soak" for check in _failures(evidence))
    causes = explain_file(trial.folder / LOG_NAME) if failed else []
    return replace(verdict, soak=summary(evidence.soak), causes=tuple(causes))


def _failures(evidence: Evidence) -> list[Check]:
    """What is required may be reached only later."""
    return [check for check in judge(evidence).checks if check.status is Status.FAIL and check.id != "require"]


def _with_device(place: Place, evidence: Evidence, trial: Trial) -> Evidence:
    def without_device(reason: str) -> Evidence:
        return replace(evidence, why_no_device=reason, why_no_soak=reason if trial.gate.soak_seconds else "")

    if evidence.facts.import_failure:
        return without_device("DeepSpeed does not import.")
    trial.on_stage("checking the device")
    try:
        place, device = examine_device(place, evidence)
    except MachineLacks as lack:
        # As between targets, a broken image wins over a machine that lacks something.
        if lack.code == NO_DEVICE and _failures(evidence):
            return without_device(lack.message)
        raise
    evidence = replace(evidence, device=device)
    if not trial.gate.soak_seconds:
        return evidence
    if obstacle := next((check for check in _failures(evidence) if check.id not in _HARMLESS_TO_TRAINING), None):
        return replace(evidence, why_no_soak=f"the check `{obstacle.title}` failed.")
    return replace(evidence, soak=soak(place, evidence, trial))
