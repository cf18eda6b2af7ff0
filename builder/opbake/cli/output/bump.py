"""A bump as the text of a pull request."""

from opbake.cli.output.markdown import table
from opbake.lock.bump.planning import PinUpdate, Plan


def _about(outcome: PinUpdate) -> tuple[str, str, str]:
    return outcome.pin.key, ", ".join(outcome.pin.entries), outcome.pin.typed


def bump_markdown(plan: Plan) -> str:
    moved = [(*_about(each), str(each.after)) for each in plan.outcomes if each.after]
    parts = ["## Bumped\n", table(("pin", "targets", "from", "to"), moved)] if moved else ["No pin can move.\n"]
    if held := [(*_about(each)[:2], each.why_not_newer) for each in plan.outcomes if each.why_not_newer]:
        parts += ["## Held back\n", table(("pin", "targets", "because"), held)]
    if plan.relocked:
        rows = [(each.target.id, each.describe()) for each in plan.relocked.values()]
        parts += ["## Locks\n", table(("target", "changes"), rows)]
    return "\n".join(parts)


def bump_json(plan: Plan) -> dict[str, object]:
    pins = [
        {
            "key": each.pin.key,
            "line": each.pin.place[0],
            "entries": each.pin.entries,
            "before": each.pin.typed,
            "after": str(each.after or each.pin.typed),
            "held_back": each.why_not_newer or None,
        }
        for each in plan.outcomes
    ]
    changed = any(each.after for each in plan.outcomes)
    locks = [each.as_json() for each in plan.relocked.values()]
    return {"changed": changed, "pins": pins, "locks": locks, "summary": bump_markdown(plan)}
