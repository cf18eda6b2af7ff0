"""A bump as the text of a pull request."""

from opbake.lock.bump.planning import PinUpdate, Plan
from opbake.model.markdown import table
from opbake.model.packages import name_of


def _about(outcome: PinUpdate) -> tuple[str, str, str]:
    return outcome.pin.key, ", ".join(outcome.pin.entries), outcome.pin.typed


def _moved_packages(plan: Plan) -> list[tuple[str, str, str, str]]:
    """List the moved packages that the matrix asks for. What they require is listed with the locks."""
    targets: dict[tuple[str, str, str], list[str]] = {}
    for result in plan.relocked.values():
        asked = set(map(name_of, result.target.requested_packages))
        for name, old, new in result.changes:
            if name in asked and old and new:
                targets.setdefault((name, old, new), []).append(result.target.id)
    return [(name, ", ".join(ids), old, new) for (name, old, new), ids in targets.items()]


def bump_markdown(plan: Plan) -> str:
    moved = [(*_about(outcome), str(outcome.after)) for outcome in plan.outcomes if outcome.after]
    moved += _moved_packages(plan)
    parts = ["## Bumped\n", table(("pin", "targets", "from", "to"), moved)] if moved else ["No pin can move.\n"]
    held = [(*_about(outcome)[:2], outcome.why_not_newer) for outcome in plan.outcomes if outcome.why_not_newer]
    held += [("pip: packages", name, error.message) for name, error in plan.package_errors.items()]
    held += [("pip: packages", name, "the target has no lock") for name in plan.unlocked]
    if held:
        parts += ["## Held back\n", table(("pin", "targets", "because"), held)]
    if plan.relocked:
        rows = [(result.target.id, line) for result in plan.relocked.values() for line in result.describe_changes()]
        parts += ["## Locks\n", table(("target", "change"), rows)]
    return "\n".join(parts)


def bump_json(plan: Plan) -> dict[str, object]:
    pins = [
        {
            "key": outcome.pin.key,
            "line": outcome.pin.place[0],
            "entries": outcome.pin.entries,
            "before": outcome.pin.typed,
            "after": str(outcome.after or outcome.pin.typed),
            "held_back": outcome.why_not_newer or None,
        }
        for outcome in plan.outcomes
    ]
    packages = [dict(zip(("name", "targets", "before", "after"), row, strict=True)) for row in _moved_packages(plan)]
    locks = [result.as_json() for result in plan.relocked.values()]
    return {"changed": plan.changed, "pins": pins, "packages": packages, "locks": locks, "summary": bump_markdown(plan)}
