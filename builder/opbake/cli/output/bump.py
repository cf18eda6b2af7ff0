"""A bump as the text of a pull request."""

from opbake.lock.bump.planning import PinUpdate, Plan
from opbake.model.markdown import table
from opbake.model.packages import name_of


def _about(outcome: PinUpdate) -> tuple[str, str, str]:
    return outcome.pin.key, ", ".join(outcome.pin.entries), outcome.pin.typed


def _moved_packages(plan: Plan) -> list[tuple[str, str, str, str]]:
    """Those that the matrix asks for. What they require is listed with the locks."""
    targets: dict[tuple[str, str, str], list[str]] = {}
    for each in plan.relocked.values():
        asked = set(map(name_of, each.target.requested_packages))
        for name, old, new in each.changes:
            if name in asked and old and new:
                targets.setdefault((name, old, new), []).append(each.target.id)
    return [(name, ", ".join(ids), old, new) for (name, old, new), ids in targets.items()]


def bump_markdown(plan: Plan) -> str:
    moved = [(*_about(each), str(each.after)) for each in plan.outcomes if each.after] + _moved_packages(plan)
    parts = ["## Bumped\n", table(("pin", "targets", "from", "to"), moved)] if moved else ["No pin can move.\n"]
    held = [(*_about(each)[:2], each.why_not_newer) for each in plan.outcomes if each.why_not_newer]
    held += [("pip: packages", name, error.message) for name, error in plan.package_errors.items()]
    held += [("pip: packages", name, "the target has no lock") for name in plan.unlocked]
    if held:
        parts += ["## Held back\n", table(("pin", "targets", "because"), held)]
    if plan.relocked:
        rows = [(each.target.id, line) for each in plan.relocked.values() for line in each.describe_changes()]
        parts += ["## Locks\n", table(("target", "change"), rows)]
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
    packages = [dict(zip(("name", "targets", "before", "after"), each, strict=True)) for each in _moved_packages(plan)]
    locks = [each.as_json() for each in plan.relocked.values()]
    return {"changed": plan.changed, "pins": pins, "packages": packages, "locks": locks, "summary": bump_markdown(plan)}
