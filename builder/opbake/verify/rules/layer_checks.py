"""Do flash-attn and causal-conv1d give torch's results on the card, forward and backward?"""

from opbake.guest.probe.probe_requests import COMPARED_PACKAGES
from opbake.model.checks import Finding, failed, passed, skipped, warned
from opbake.verify.observations import Evidence

# In multiples of torch's own error. flash-attn's tests allow 3. A wrong formula gives hundreds in fp16.
TOLERANCE = 5


def to_compare(evidence: Evidence) -> list[str]:
    """List the packages that have a comparison, however they were installed."""
    packages = evidence.facts.packages.value
    if not (packages and evidence.accelerator.torch_toolkit):
        return []
    return [name for name in COMPARED_PACKAGES if name in packages.installed]


def numerics(evidence: Evidence, name: str) -> Finding | None:
    facts = evidence.device
    if name not in to_compare(evidence):
        return None
    is_named = name in evidence.expected.named_packages
    if facts is None:
        return skipped("Not run: it needs a card. Use --device.") if is_named else None
    if not facts.cards.value:
        return skipped("Not run: torch cannot use the cards.")
    outcome = facts.layers.get(name, facts.ending)
    fix = "If the card and driver checks pass, try another card, then build it from source under extensions:."
    if not outcome.value:
        # Nobody has said that the image needs a package that the matrix does not name.
        finding = failed if is_named else warned
        return finding(f"Running it on the device fails: {outcome}", fix)
    for precision, errors in outcome.value.items():
        for result, error in errors.items():
            # Written this way round so that NaN fails.
            if not error <= TOLERANCE:
                message = f"In {precision} its {result} has {error:.3g} times the error of torch's"
                return failed(f"{message}; the limit is {TOLERANCE}.", fix)
    worst = ", ".join(
        f"{max(errors.values(), default=0):.2g} in {precision}" for precision, errors in outcome.value.items()
    )
    return passed(f"On the device its output and gradients match torch's. Its error over torch's own is {worst}.")
