"""Which lock applies to a target, and what a stale or a missing one means. `build` and `render` both ask here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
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
        # A lock that is made now would not describe an image that is already built.
        needs_file = self.locked or (self.pushes and self.prebuilt)
        missing, stale = [], []
        for target in targets:
            lock, path = self.folder.read(target), self.folder.path(target)
            if lock is None and needs_file:
                missing.append(f"{path} is missing.")
            elif lock and self.is_strict and lock.drift(target):
                stale.append(f"{path} is stale: {'; '.join(lock.drift(target))}.")
        if missing or stale:
            code = "stale-lock" if stale else "missing-lock"
            raise BadInput(code, "\n".join(missing + stale), "Run `opbake lock`, and commit what it writes.")

    def choose(
        self, target: Target, note: Callable[[str], None], will_pull: Callable[[str], bool] = lambda base: False
    ) -> ChosenLock:
        """Return the lock to build with. `will_pull` tells whether the caller is about to pull a base."""
        self.refuse_unusable([target])
        lock, state = self._read_or_resolve(target, note)
        for departure in departures(target, lock) if lock else ():
            note(f"warning: {departure}")
        if lock and self.is_strict:
            for base in lock.unpinned_bases():
                if will_pull(base):
                    raise _unpinned(base, target)
                note(f"warning: {unpinned_warning(base)}")
        return ChosenLock(obeying(target, lock, self.settings), lock, state)

    def _read_or_resolve(self, target: Target, note: Callable[[str], None]) -> tuple[Lock | None, LockState]:
        saved = self.folder.read(target)
        # Only the resolver here can fit the pins of a uv.lock to the matrix's torch.
        if saved is None and not (self.pushes or target.pinned):
            note("there is no lock, so packages resolve at build time; `opbake lock` pins them")
            return None, "none"
        if saved is None:
            note("there is no lock, so one is made now and saved with the evidence")
            pull = self.pull if self.pushes else Pull.NEVER
            return Resolver(self.settings, pull, note).lock(target, None), "none"
        drift = "; ".join(saved.drift(target))
        if not drift:
            return saved, "current"
        note(f"the lock is stale ({drift}), so those packages are resolved now; `opbake lock` updates it")
        return Resolver(self.settings, Pull.NEVER, note).lock(target, saved), "stale"


def _unpinned(base: str, target: Target) -> BadInput:
    message = f"The lock has no digest for {base}, so a pull could get any image that has this tag."
    fix = f"Run `opbake lock --target {target.id} --pull always` where its registry can be reached, and commit."
    return BadInput("unpinned-base", message, fix)
