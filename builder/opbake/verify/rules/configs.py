"""Can an accelerator do what a config asks for?"""

from collections.abc import Iterator

from opbake.matrix.configs import Likelihood, NeededOps
from opbake.model.accelerators import Accelerator
from opbake.model.checks import Check, failed, warned
from opbake.model.ops import OPS


def checks_on(needs: NeededOps, accelerator: Accelerator) -> Iterator[Check]:
    for need in (need for need in needs.every if need.likelihood > Likelihood.UP_TO_SCRIPT):
        if not OPS[need.op].exists(accelerator.name, None):
            finding = failed if need.likelihood is Likelihood.CERTAIN else warned
            message = f"{accelerator.name} has no {need.op}, which is asked for because {need.because}."
            yield Check.of("accelerator", need.op, finding(message, "Change that setting for this accelerator."))
        elif needs.by_accelerate and OPS[need.op].offloads and (caveat := accelerator.accelerate_offload_caveat):
            yield Check.of("accelerator", need.op, warned(caveat, "Set that under env: in the matrix."))
