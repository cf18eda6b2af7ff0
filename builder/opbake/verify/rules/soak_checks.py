"""Did the image train soundly, and with which ops?"""

from opbake.model.checks import Finding, failed, passed, skipped
from opbake.model.ops import Op
from opbake.verify.observations import Evidence
from opbake.verify.soak.health import fault_in, losses
from opbake.verify.soak.measurements import RankState, RunFacts, SoakFacts


def _ranks(facts: RunFacts) -> list[RankState]:
    return facts.outcome.ranks if facts.outcome else []


def soak(evidence: Evidence) -> Finding | None:
    if evidence.soak is None:
        return skipped(f"Not run: {evidence.why_no_soak}") if evidence.why_no_soak else None
    last = evidence.soak.runs[-1]
    fault = fault_in(last)
    if fault:
        message = f"Under {last.run.title}, {fault.message.rstrip('.')}."
        return failed(message, f"{fault.fix} The evidence is in {evidence.soak.folder}.")
    agreed = f"{len(last.samples)} ranks agreed" if len(last.samples) > 1 else "One rank trained"
    if evidence.nodes:
        agreed += f" on {len(evidence.nodes)} node(s)"
    return passed(f"{agreed}, with steady memory: {'; '.join(map(_describe, evidence.soak.runs))}.")


def _describe(facts: RunFacts) -> str:
    title = f"{facts.run.title} through Accelerate" if facts.run.by_accelerate else facts.run.title
    rank, (first, last) = _ranks(facts)[0], losses(facts.samples)
    return f"{title} ({rank.precision}), {rank.step} steps, loss {first:.2f} to {last:.2f}"


def use(evidence: Evidence, op: Op) -> Finding | None:
    if evidence.soak is None or fault_in(evidence.soak.runs[-1]):
        return None
    by_run = (min((rank.calls or {}).get(op.name, 0) for rank in _ranks(facts)) for facts in evidence.soak.runs)
    calls = sum(by_run)
    if calls:
        return passed(f"Each rank called it at least {calls:,} times.")
    return skipped("The soak's training did not call it.")


def summary(soaked: SoakFacts) -> dict[str, object]:
    """Sum a soak up for scripts, which should not have to read the check's message."""
    fault = fault_in(soaked.runs[-1])
    runs = []
    for facts in soaked.runs:
        steps = [rank.step for rank in _ranks(facts)]
        runs.append({"title": facts.run.title, "by_accelerate": facts.run.by_accelerate, "steps": steps})
    failed_first = list(fault.ranks) if fault else []
    result: dict[str, object] = {"runs": runs, "failed_first": failed_first, "evidence": str(soaked.folder)}
    nodes = [rank.node for rank in _ranks(soaked.runs[-1])]
    if any(nodes):
        result["nodes"] = list(dict.fromkeys(nodes))
        result["failed_nodes"] = list(dict.fromkeys(nodes[rank] for rank in failed_first))
        result["bus_bandwidth"] = round(soaked.runs[0].bus_bandwidth) or None
    return result
