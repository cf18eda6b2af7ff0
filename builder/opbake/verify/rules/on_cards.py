"""Do the driver, the cards and the kernels work on this machine?"""

from opbake.model.checks import Finding, Status, failed, passed, skipped, warned
from opbake.model.ops import Op
from opbake.verify.observations import Evidence
from opbake.verify.rules import machine_code, running

# A few roundings of a weight near 1 in each type. A wrong update rule gives about the learning rate, which is 0.1.
TOLERANCES = {"fp32": running.TOLERANCE, "fp16": 3e-3, "bf16": 2e-2}
# The other kernels round more often, and use the card's fast approximations of tanh and exp.
KERNEL_TOLERANCES = {"fp32": 2e-3, "fp16": 5e-3, "bf16": 4e-2}

_MATCH_THEM = "Upgrade the driver, or build the image for a release that this driver supports."


def driver(evidence: Evidence) -> Finding | None:
    facts, accelerator = evidence.device, evidence.accelerator
    if facts is None:
        return skipped(f"Not run: {evidence.why_no_device}") if evidence.why_no_device else None
    if not accelerator.device_nodes:
        return skipped("Its device is the CPU, which has no driver.")
    if facts.refusal:
        return failed(f"The vendor's runtime will not start the image on this driver: {facts.refusal}.", _MATCH_THEM)
    mismatch = accelerator.driver_mismatch(facts.driver, evidence.toolkit)
    if not facts.cards.value:
        if mismatch:
            return failed(f"torch cannot use the cards, and {mismatch}.", _MATCH_THEM)
        fix = "Check the cards with the vendor's monitor, and that the driver supports the image's toolkit."
        return failed(f"torch cannot use the cards: {facts.cards}", fix)
    names = ", ".join(dict.fromkeys(card.name for card in facts.cards.value))
    opens = f"torch opens {len(facts.cards.value)} card(s) ({names})"
    if mismatch:
        return warned(f"{opens}, although {mismatch}.", _MATCH_THEM)
    return passed(f"{opens} with driver {facts.driver or 'of unknown version'}.")


def torch_card(evidence: Evidence) -> Finding | None:
    archs = evidence.card_archs
    return machine_code.torch_serves(evidence, archs) if archs else None


def card(evidence: Evidence, op: Op) -> Finding | None:
    archs = evidence.card_archs
    return machine_code.serves(evidence, op, archs) if archs else None


def numerics(evidence: Evidence, op: Op) -> Finding:
    """Judge an op's results on the device if it ran there, and else those without one."""
    without_device = running.numerics(evidence, op)
    facts = evidence.device
    if facts is None or not evidence.of(op).loaded.ok or without_device.status is Status.FAIL:
        return without_device
    if not op.kernels and (op.name not in facts.computed or without_device.status is not Status.PASS):
        return without_device
    if op.name not in facts.computed and evidence.accelerator.device_nodes and not facts.cards.value:
        return skipped("Not run: torch cannot use the cards.")
    outcome = facts.computed.get(op.name, facts.ending)
    if outcome.status == "skip":
        return skipped(f"Not run: {outcome}.")
    fix = "If the card and driver checks pass, try another card, then rebuild from unmodified source."
    if not outcome.value:
        return failed(f"It loads, but running it on the device fails: {outcome}", fix)
    tolerances = TOLERANCES if op.optimizers else KERNEL_TOLERANCES
    for precision, difference in outcome.value.items():
        # Written this way round so that NaN fails.
        if not difference <= tolerances[precision]:
            differ = f"In {precision} its results differ from torch's by {difference:.2g}"
            return failed(f"{differ}; the limit is {tolerances[precision]:g}.", fix)
    matches = ", ".join(f"{difference:.2g} in {precision}" for precision, difference in outcome.value.items())
    return passed(f"{'On the device its' if op.kernels else 'Its'} results match torch's to {matches}.")
