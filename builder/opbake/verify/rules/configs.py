"""Can this DeepSpeed release, on this accelerator, do what a config asks for?"""

from collections.abc import Iterator

from packaging.version import Version

from opbake.matrix.configs import Likelihood, NeededOps
from opbake.model.accelerators import Accelerator
from opbake.model.checks import Check, failed, warned
from opbake.model.ops import OPS


def checks_on(needs: NeededOps, accelerator: Accelerator, deepspeed: Version | None = None) -> Iterator[Check]:
    for need in (need for need in needs.every if need.likelihood > Likelihood.UP_TO_SCRIPT):
        op, finding = OPS[need.op], failed if need.likelihood is Likelihood.CERTAIN else warned
        why = f"The config asks for it because {need.because}."
        if not op.exists(accelerator.name, None):
            message = f"{accelerator.name} has no {op.name}. {why}"
            yield Check.of("accelerator", op.name, finding(message, "Change that setting for this accelerator."))
        elif not op.exists(accelerator.name, deepspeed):
            message = f"DeepSpeed {deepspeed} has no {op.name} for {accelerator.name}. {why}"
            fix = f"Use DeepSpeed {op.since[accelerator.name]} or later, or change that setting."
            yield Check.of("accelerator", op.name, finding(message, fix))
        elif needs.by_accelerate and op.offloads and (caveat := accelerator.accelerate_offload_caveat):
            yield Check.of("accelerator", op.name, warned(caveat, "Set that variable under `env:` in the matrix."))


def flaw_checks(needs: NeededOps, deepspeed: Version | None = None) -> Iterator[Check]:
    """With no version, the config is judged as the newest release would judge it."""
    for flaw in needs.flaws:
        if deepspeed is None or deepspeed >= Version(flaw.since):
            yield Check.of("config", None, (failed if flaw.fatal else warned)(flaw.message, flaw.fix))
