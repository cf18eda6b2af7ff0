"""Can a config work? `ops`, `build`, `verify` and `wheel` all judge it here, with as much as they know."""

from collections.abc import Iterator, Mapping

from packaging.version import Version

from opbake.matrix.configs import Likelihood
from opbake.model.accelerators import Accelerator
from opbake.model.checks import Check, Finding, failed, passed, skipped, warned
from opbake.model.ops import OPS
from opbake.model.target import Target
from opbake.verify.auto_values import has_batch_size
from opbake.verify.observations import Evidence
from opbake.verify.training_config import TrainingConfig
from opbake.verify.verdict import Proof, Verdict

NEWEST = Version("1!0")
"""Later than any release of DeepSpeed."""

_LAZY_MODE = "PT_HPU_LAZY_MODE"


def judge_config(
    config: TrainingConfig,
    accelerator: Accelerator | None,
    release: Version | None,
    variables: Mapping[str, str] | None = None,
) -> Iterator[Check]:
    """Yield what is wrong with a config. None stands for an accelerator, a release or variables that are not known."""
    for flaw in config.flaws:
        if (release or Version("0")) >= Version(flaw.since):
            finding = failed if flaw.fatal else warned
            yield _about(config, finding(flaw.message, flaw.fix))
    if accelerator:
        yield from _lacking_ops(config, accelerator, release)
        yield from _offload_by_accelerate(config, accelerator, variables)


def judge_before_build(target: Target) -> Verdict:
    """Judge a target's configs by what the matrix says. A verdict that is not ok makes the build pointless."""
    # The base or the team's own steps may set what `env:` does not.
    variables = target.env if _LAZY_MODE in target.env and not target.containerfile else None
    checks: list[Check] = []
    for path in target.configs:
        checks += judge_config(TrainingConfig.read(path), target.accelerator, target.deepspeed.release, variables)
    return Verdict({op.name: Proof.NONE for op in target.ops}, tuple(checks))


def configs(evidence: Evidence) -> Iterator[Check]:
    """Judge the configs by what the image holds, and by what its own DeepSpeed said of them."""
    for number, config in enumerate(evidence.expected.configs):
        yield _about(config, _parsed(evidence, number))
        yield from judge_config(config, evidence.accelerator, evidence.release, evidence.facts.machine.settings)


def _about(config: TrainingConfig, finding: Finding, id: str = "config", op: str | None = None) -> Check:
    return Check.of(id, op, Finding(finding.status, f"{config.name}: {finding.message}", finding.fix))


def _parsed(evidence: Evidence, number: int) -> Finding:
    config, answer = evidence.expected.configs[number], evidence.facts.configs.get(number)
    deepspeed = f"DeepSpeed {evidence.record.version}"
    if config.deepspeed is None:
        return skipped("It does not use DeepSpeed.")
    if answer is None:
        return skipped("It was not parsed, because DeepSpeed does not import.")
    if not answer.ok:
        return failed(f"{deepspeed} rejects it: {' '.join(str(answer).split())}", "Change the setting that it names.")
    if not has_batch_size(config.settings):
        fix = 'Unless your script adds one, set train_micro_batch_size_per_gpu, if only to "auto".'
        return warned(f"{deepspeed} accepts it only once it is given a batch size.", fix)
    return passed(f"{deepspeed} accepts it.")


def _lacking_ops(config: TrainingConfig, accelerator: Accelerator, release: Version | None) -> Iterator[Check]:
    for need in config.needs.every:
        op = OPS[need.op]
        if need.likelihood is Likelihood.UP_TO_SCRIPT or op.exists(accelerator.name, release):
            continue
        if op.exists(accelerator.name, None):
            lack = f"DeepSpeed {release} has no {op.name} for {accelerator.name}."
            fix = f"Use DeepSpeed {op.since[accelerator.name]} or later, or change that setting."
        else:
            lack, fix = f"{accelerator.name} has no {op.name}.", "Change that setting for this accelerator."
        finding = failed if need.likelihood is Likelihood.CERTAIN else warned
        message = f"{lack} The config asks for it because {need.because}."
        yield _about(config, finding(message, fix), "accelerator", op.name)


def _offload_by_accelerate(
    config: TrainingConfig, accelerator: Accelerator, variables: Mapping[str, str] | None
) -> Iterator[Check]:
    """Follow Accelerate, which on Gaudi refuses to offload the script's optimizer unless lazy mode is switched off."""
    settings = config.settings
    device = settings.word("zero_optimization.offload_optimizer.device")
    replaces_optimizer = "optimizer" not in settings.tree and settings.tree.get("zero_force_ds_cpu_optimizer", True)
    applies = config.by_accelerate and replaces_optimizer and device not in ("", "none")
    is_lazy = (variables or {}).get(_LAZY_MODE, "1") == "1"
    if accelerator.accelerate_offload_caveat and applies and is_lazy:
        finding = warned if variables is None or device == "auto" else failed
        fix = f'Set {_LAZY_MODE}: "0" under env: in the matrix, or do not offload.'
        yield _about(config, finding(accelerator.accelerate_offload_caveat, fix), "accelerator", "cpu_adam")
