"""Locking one target again, and what that changed."""

from collections.abc import Collection
from dataclasses import dataclass

from opbake.lock.format import Lock
from opbake.lock.resolver import Resolver
from opbake.model.errors import OpbakeError
from opbake.model.target import Target


def _in_words(name: str, old: str | None, new: str | None) -> str:
    if old and new:
        return f"{name} {old} to {new}"
    return f"{name} {new} added" if new else f"{name} {old} removed"


@dataclass(frozen=True)
class Relocked:
    target: Target
    earlier: Lock | None
    lock: Lock | None = None
    error: OpbakeError | None = None

    @property
    def changes(self) -> list[tuple[str, str | None, str | None]]:
        if not (self.earlier and self.lock):
            return []
        old, new = self.earlier.versions(), self.lock.versions()
        return [(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)]

    def describe_changes(self) -> list[str]:
        if not self.lock:
            return ["not locked, because an index cannot be reached"]
        if not self.earlier:
            return [f"{len(self.lock.versions())} pins"]
        return [_in_words(*change) for change in self.changes] or ["no pin changed"]

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.target.id,
            "ok": self.error is None,
            "changes": [dict(zip(("name", "before", "after"), change, strict=True)) for change in self.changes],
            **({"error": self.error.as_json()} if self.error else {}),
        }


def relock(
    resolver: Resolver, target: Target, earlier: Lock | None, *, upgrade: bool = False, move: Collection[str] = ()
) -> Relocked:
    try:
        return Relocked(target, earlier, resolver.lock(target, earlier, upgrade=upgrade, move=move))
    except OpbakeError as error:
        return Relocked(target, earlier, error=error)
