"""Which lock applies to a target, and what a stale or a missing one means. `build` and `render` both ask here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from opbake.host.settings import Settings
from opbake.lock.format import Lock, unpinned_warning
from opbake.lock.machine import obeying
from opbake.lock.resolver import Resolver
from opbake.lock.store import LockFolder
from opbake.lock.team_pins import departures
from opbake.model.choices import Pull
from opbake.model.errors import BadInput
from opbake.model.target import Target

LockState = Literal["current", "stale", "none"]


@dataclass(frozen=True)
class ChosenLock:
    target: Target
    """With what the machine's settings add to it."""
    lock: Lock | None
    state: LockState
    """That of the file in `locks/`."""


@dataclass(frozen=True)
class _Saved:
    path: Path
    lock: Lock | None
    state: LockState
    drift: str = ""


@dataclass(frozen=True)
class LockPolicy:
    folder: LockFolder
    settings: Settings
    locked: bool = False
    pushes: bool = False
    prebuilt: bool = False
    pull: Pull = Pull.NEVER

    @property
    def is_strict(self) -> bool:
        return self.locked or self.pushes

    def refuse_unusable(self, targets: Iterable[Target]) -> None:
        """Stop before any target is built if a lock is damaged, or is stale or missing where that is not allowed."""
        self._refuse([self._read(target) for target in targets])

    def choose(
        self, target: Target, note: Callable[[str], None], will_pull: Callable[[str], bool] = lambda base: False
    ) -> ChosenLock:
        """Return the lock to build with. `will_pull` tells whether the caller is about to pull a base."""
        saved = self._read(target)
        self._refuse([saved])
        lock = self._up_to_date(saved, target, note)
        if lock:
            for departure in departures(target, lock):
                note(f"warning: {departure}")
        if lock and self.is_strict:
            for base in lock.unpinned_bases():
                if will_pull(base):
                    raise _unpinned(base, target)
                note(f"warning: {unpinned_warning(base)}")
        return ChosenLock(obeying(target, lock, self.settings), lock, saved.state)

    def _read(self, target: Target) -> _Saved:
        path, lock = self.folder.path(target), self.folder.read(target)
        if lock is None:
            return _Saved(path, None, "none")
        drift = "; ".join(lock.drift(target))
        return _Saved(path, lock, "stale" if drift else "current", drift)

    def _refuse(self, locks: list[_Saved]) -> None:
        # A lock that is made now would not describe an image that is already built.
        needs_file = self.locked or (self.pushes and self.prebuilt)
        missing = [f"{saved.path} is missing." for saved in locks if needs_file and saved.state == "none"]
        stale = [f"{saved.path} is stale: {saved.drift}." for saved in locks if self.is_strict and saved.drift]
        if missing or stale:
            code = "stale-lock" if stale else "missing-lock"
            raise BadInput(code, "\n".join(missing + stale), "Run `opbake lock`, and commit what it writes.")

    def _up_to_date(self, saved: _Saved, target: Target, note: Callable[[str], None]) -> Lock | None:
        if saved.state == "current":
            return saved.lock
        if saved.state == "stale":
            note(f"the lock is stale ({saved.drift}), so those packages are resolved now; `opbake lock` updates it")
            return Resolver(self.settings, Pull.NEVER, note).lock(target, saved.lock)
        # Only the resolver here can fit the pins of a uv.lock to the matrix's torch.
        if self.pushes or target.pinned or target.overrides:
            note("there is no lock, so one is made now and saved with the evidence")
            pull = self.pull if self.pushes else Pull.NEVER
            return Resolver(self.settings, pull, note).lock(target, None)
        note("there is no lock, so packages resolve at build time; `opbake lock` pins them")
        return None


def _unpinned(base: str, target: Target) -> BadInput:
    message = f"The lock has no digest for {base}, so a pull could get any image that has this tag."
    fix = f"Run `opbake lock --target {target.id} --pull always` where its registry can be reached, and commit."
    return BadInput("unpinned-base", message, fix)
