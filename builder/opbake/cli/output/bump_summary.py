"""A bump as the text of a pull request."""

from collections.abc import Iterable, Iterator

from opbake.lock.bump.planning import Plan
from opbake.model.markdown import table
from opbake.model.packages import name_of
from opbake.model.text import describe_move

_Row = tuple[str, ...]


def _merged(rows: Iterable[_Row], column: int) -> list[_Row]:
    """Make one row of those that differ only in their target, which is in this column."""
    targets: dict[_Row, list[str]] = {}
    for row in rows:
        targets.setdefault(row[:column] + row[column + 1 :], []).append(row[column])
    return [(*rest[:column], ", ".join(dict.fromkeys(ids)), *rest[column:]) for rest, ids in targets.items()]


def _moved_packages(plan: Plan) -> list[_Row]:
    """List the moved packages that the matrix asks for. What they require is listed with the locks."""
    rows: list[_Row] = []
    for result in plan.relocked.values():
        asked = set(map(name_of, result.target.requested_packages))
        rows += [
            (name, result.target.id, old, new) for name, old, new in result.changes if name in asked and old and new
        ]
    return rows


def _other_lock_changes(plan: Plan) -> Iterator[_Row]:
    listed = {(target, describe_move(name, old, new)) for name, target, old, new in _moved_packages(plan)}
    for result in plan.relocked.values():
        rows = [(result.target.id, line) for line in (*result.describe_changes(), *result.warnings)]
        yield from (row for row in rows if row not in listed)


def _unselected(plan: Plan) -> Iterator[_Row]:
    for outcome in plan.outcomes:
        pin = outcome.pin
        reason = f"it shares {pin.key} {pin.typed}, on line {pin.place[0]} of the matrix, with a selected target"
        yield from ((target, reason) for target in outcome.unselected)


def bump_markdown(plan: Plan) -> str:
    moved: list[_Row] = []
    held: list[_Row] = []
    for outcome in plan.outcomes:
        pin = outcome.pin
        if outcome.after:
            moved += [(pin.key, entry, pin.typed, str(outcome.after)) for entry in pin.entries]
        if outcome.why_not_newer:
            held += [(pin.key, entry, outcome.why_not_newer) for entry in pin.entries]
    moved += _moved_packages(plan)
    held += [("pip: packages", name, error.message) for name, error in plan.package_errors.items()]
    held += [("pip: packages", name, "the target has no lock") for name in plan.unlocked]
    sections = [
        ("Bumped", ("pin", "targets", "from", "to"), _merged(moved, 1)),
        ("Held back", ("pin", "targets", "because"), _merged(held, 1)),
        ("Not selected, and changed too", ("targets", "because"), _merged(_unselected(plan), 0)),
        ("Locks", ("targets", "change"), _merged(_other_lock_changes(plan), 0)),
    ]
    parts = [] if moved else ["No pin can move.\n"]
    parts += [f"## {title}\n\n{table(header, rows)}" for title, header, rows in sections if rows]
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
            "unselected": outcome.unselected,
        }
        for outcome in plan.outcomes
    ]
    moved = _merged(_moved_packages(plan), 1)
    packages = [dict(zip(("name", "targets", "before", "after"), row, strict=True)) for row in moved]
    locks = [result.as_json() for result in plan.relocked.values()]
    return {"changed": plan.changed, "pins": pins, "packages": packages, "locks": locks, "summary": bump_markdown(plan)}
