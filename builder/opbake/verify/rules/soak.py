"""Did the image train soundly, and with which ops?"""

from opbake.model.checks import Finding, failed, passed, skipped
from opbake.model.ops import Op
from opbake.verify.evidence import Evidence
from opbake.verify.soak.facts import RankState, RunFacts, SoakFacts
from opbake.verify.soak.health import fault_in, losses


def _ranks(facts: RunFacts) -> list[RankState]:
    return facts.outcome.ranks if facts.outcome else []


def soak(evidence: Evidence) -> Finding | None:
    if evidence.soak is None:
        return skipped(f"Not run: {evidence.why_no_soak}") if evidence.why_no_soak else None
    last = evidence.soak.runs[-1]
    if fault := fault_in(last):
        message = f"Under {last.run.title}, {fault.message.rstrip('.')}."
        return failed(message, f"{fault.fix} The evidence is in {evidence.soak.folder}.")
    told = "; ".join(
        "{} ({}), {} steps, loss {:.2f} to {:.2f}".format(
            facts.run.title + (" through Accelerate" if facts.run.by_accelerate else ""),
            _ranks(facts)[0].precision,
            _ranks(facts)[0].step,
            *losses(facts.samples),
        )
        for facts in evidence.soak.runs
    )
    agreed = f"{len(last.samples)} ranks agreed" if len(last.samples) > 1 else "One rank trained"
    return passed(f"{agreed}, with steady memory: {told}.")


def use(evidence: Evidence, op: Op) -> Finding | None:
    if evidence.soak is None or fault_in(evidence.soak.runs[-1]):
        return None
    by_run = (min((rank.calls or {}).get(op.name, 0) for rank in _ranks(facts)) for facts in evidence.soak.runs)
    if calls := sum(by_run):
        return passed(f"Each rank called it at least {calls:,} times.")
    return skipped("The soak's training did not call it.")


def summary(facts: SoakFacts) -> dict[str, object]:
    """For scripts, which should not have to read the check's message."""
    fault = fault_in(facts.runs[-1])
    runs = [
        {
            "title": each.run.title,
            "by_accelerate": each.run.by_accelerate,
            "steps": [rank.step for rank in _ranks(each)],
        }
        for each in facts.runs
    ]
    return {"runs": runs, "failed_first": list(fault.ranks) if fault else [], "evidence": str(facts.folder)}
