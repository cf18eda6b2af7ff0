"""Can an accelerator do what a config asks for?"""

from collections.abc import Iterator

from opbake.accelerators import Accelerator
from opbake.configs import Likelihood, Needs
from opbake.ops import OPS
from opbake.verify.verdict import Check, failed, warned


def checks_on(needs: Needs, accelerator: Accelerator) -> Iterator[Check]:
    for need in (need for need in needs.every if need.likelihood > Likelihood.UP_TO_SCRIPT):
        if not OPS[need.op].exists(accelerator.name, None):
            finding = failed if need.likelihood is Likelihood.CERTAIN else warned
            message = f"{accelerator.name} has no {need.op}, which is asked for because {need.because}."
            yield Check.of("accelerator", need.op, finding(message, "Change that setting for this accelerator."))
        elif needs.by_accelerate and (caveat := accelerator.accelerate_caveats.get(need.op)):
            yield Check.of("accelerator", need.op, warned(caveat, "Set that under env: in the matrix."))
