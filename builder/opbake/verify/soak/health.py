"""What is wrong with a run, if anything: its ending, its loss, its ranks' agreement or its memory."""

import math
import statistics
from collections.abc import Sequence

from opbake.guest.soak.soak_request import FEWEST_STEPS
from opbake.verify.soak.blame import Blame, blame, name_ranks
from opbake.verify.soak.measurements import RankState, RunFacts, Sample

# Untrained, the loss varies by about 1% from batch to batch.
LOSS_MUST_FALL_TO = 0.9
# Like cards give the same bits. This leaves room for unlike ones in bf16.
DISAGREEMENT = 1e-3
CREEP_BYTES = 32 << 20
FEWEST_SAMPLES = 12


def fault_in(facts: RunFacts) -> Blame | None:
    if facts.outcome is None:
        fix = "Read the log. If the whole container froze, look at the machine's memory and its kernel's log."
        return Blame((), f"the watchdog gave no outcome: {facts.ending}", fix)
    if facts.outcome.trouble:
        return blame(facts.outcome, facts.stall_seconds)
    finished = all(rank.calls is not None and rank.step >= FEWEST_STEPS for rank in facts.outcome.ranks)
    steps = {tuple(sample.step for sample in samples) for samples in facts.samples}
    if not finished or len(steps) > 1 or len(facts.samples[0]) < FEWEST_SAMPLES:
        return Blame((), "it ended without the measurements that prove it", "Read the log.")
    states = facts.outcome.ranks
    return _disagreement(facts.samples, states) or _flat_loss(facts.samples) or _creep(facts.samples, states)


def losses(samples: Sequence[Sequence[Sample]]) -> tuple[float, float]:
    """Return the loss before the first update, and its median over the last quarter."""
    last = [sample.loss for own in samples for sample in own[-len(own) // 4 :]]
    return statistics.median(own[0].loss for own in samples), statistics.median(last)


def _flat_loss(samples: Sequence[Sequence[Sample]]) -> Blame | None:
    first, last = losses(samples)
    if last <= LOSS_MUST_FALL_TO * first:
        return None
    fix = "The optimizer's updates are wrong or lost. Soak with torch_adam in a config, to tell the op from the rest."
    return Blame((), f"the loss does not fall: it went from {first:.3g} to {last:.3g}", fix)


def _disagreement(samples: Sequence[Sequence[Sample]], states: Sequence[RankState]) -> Blame | None:
    for moment in zip(*samples, strict=True):
        usual = statistics.median_low(sample.witness for sample in moment)
        odd = [sample.rank for sample in moment if not math.isclose(sample.witness, usual, rel_tol=DISAGREEMENT)]
        if odd:
            # Of two ranks, or two halves, either may be the wrong one.
            named = tuple(odd) if 2 * len(odd) < len(moment) else ()
            who = f", and the odd one out is {name_ranks(named, states)}" if named else ""
            message = f"the ranks disagree in step {moment[0].step}: the same input gives different outputs{who}"
            return Blame(named, message, "Suspect the collectives, the links between the cards, or one card's memory.")
    return None


def _growth(sizes: Sequence[int]) -> int:
    """Measure how far the floor rises after the first quarter, if it rises each time. One jump is no creep."""
    _, *floors = (min(sizes[len(sizes) * part // 4 : len(sizes) * (part + 1) // 4]) for part in range(4))
    return floors[2] - floors[0] if min(floors[1] - floors[0], floors[2] - floors[1]) > CREEP_BYTES / 4 else 0


def _creep(samples: Sequence[Sequence[Sample]], states: Sequence[RankState]) -> Blame | None:
    for kind in ("device", "host"):
        grown = [_growth([getattr(sample, f"{kind}_bytes") for sample in own]) for own in samples]
        ranks = tuple(rank for rank, size in enumerate(grown) if size > CREEP_BYTES)
        if ranks:
            who = name_ranks(ranks, states)
            message = f"{kind} memory creeps on {who}: by {max(grown) >> 20} MiB in half of the run"
            return Blame(ranks, message, "A long job would run out. Try other releases of DeepSpeed and torch.")
    return None
