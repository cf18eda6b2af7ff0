"""Each pin in turn takes the newest version with which the matrix still loads and resolves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from opbake.host.files import decode_text, write_atomically
from opbake.lock import LockFolder
from opbake.lock.bump.pins import TypedPin, find_pins, with_version
from opbake.lock.releases import Releases
from opbake.lock.relocking import Relocked, relock
from opbake.lock.resolver import Resolver
from opbake.matrix import Matrix, load_matrix
from opbake.model.errors import BadInput, Unavailable
from opbake.model.problems import InvalidFile
from opbake.model.target import Target


@dataclass(frozen=True)
class PinUpdate:
    pin: TypedPin
    after: Version | None = None
    why_not_newer: str = ""
    unchecked: bool = False
    """An index could not be read."""


@dataclass
class Plan:
    """Nothing is written until `apply`."""

    original: Matrix
    selection: frozenset[str]
    resolver: Resolver
    releases: Releases
    on_try: Callable[[str], None]
    outcomes: list[PinUpdate] = field(default_factory=list)
    relocked: dict[int, Relocked] = field(default_factory=dict)
    """By the target's position, which a bump keeps even where it changes an id."""

    def __post_init__(self) -> None:
        self._content = self.original.path.read_bytes()
        self._targets = self.original.targets

    def bump(self, key: str) -> None:
        for position in range(len(self._pins(key))):
            # An edit can shift what follows it on the line, so the places are found anew.
            pin = self._pins(key)[position]
            if self.selection.intersection(pin.entries):
                self.outcomes.append(self._move(pin))

    def apply(self) -> None:
        """The locks come first: one that is ahead of its matrix is only stale, and the next bump repairs it."""
        locks = LockFolder.of(self.original)
        for each in self.relocked.values():
            if each.lock:
                locks.write(each.target, each.lock)
        if any(each.after for each in self.outcomes):
            write_atomically(self.original.path, self._content)
        kept = {target.id for target in self._targets}
        for renamed in (target for target in self.original.targets if target.id not in kept):
            locks.path(renamed).unlink(missing_ok=True)

    def _pins(self, key: str) -> list[TypedPin]:
        return find_pins(self.original.path, self._content, key)

    def _move(self, pin: TypedPin) -> PinUpdate:
        users = [target for target in self._targets if target.name in pin.entries]
        if reason := _why_held(pin, users):
            return PinUpdate(pin, why_not_newer=reason)
        refusal = ""
        try:
            offered = set.intersection(*(self.releases.of(pin.key, target) for target in users))
            for version in sorted(filter(pin.may_become, offered), reverse=True):
                self.on_try(f"trying {pin.key} {version} for {', '.join(pin.entries)}")
                try:
                    self._adopt(pin, version)
                    return PinUpdate(pin, version, refusal)
                except BadInput as error:
                    said = error.problems[0].message if isinstance(error, InvalidFile) else error.message
                    refusal = refusal or f"{version} does not fit: {said}"
        except Unavailable as error:
            return PinUpdate(pin, why_not_newer=error.message, unchecked=True)
        return PinUpdate(pin, why_not_newer=refusal)

    def _adopt(self, pin: TypedPin, version: Version) -> None:
        content = with_version(self._content, pin, version)
        targets = load_matrix(self.original.path, decode_text(content)).targets
        if len(targets) != len(self._targets):
            raise BadInput("exclusion-changed", "an exclusion would drop other targets", "Change it by hand.")
        relocked = {}
        for position, (old, new) in enumerate(zip(self._targets, targets, strict=True)):
            if old != new:
                relocked[position] = self._relock(self.original.targets[position], old, new)
        self._content, self._targets = content, targets
        self.relocked |= relocked

    def _relock(self, original: Target, old: Target, new: Target) -> Relocked:
        if old.toolkit != new.toolkit:
            message = f"it is built for {new.accelerator.name} {new.toolkit}, not {old.toolkit}"
            raise BadInput("toolkit-changed", message, "Change the toolkit by hand.")
        result = relock(self.resolver, new, LockFolder.of(self.original).read(original))
        # A target with no lock resolves when it is built, so an index out of reach here holds nothing up.
        if result.error and (result.earlier or not isinstance(result.error, Unavailable)):
            raise result.error
        return result


def _why_held(pin: TypedPin, users: Sequence[Target]) -> str:
    if pin.held:
        return "it is marked `opbake: hold`"
    from_base = any(each.accelerator.base_brings_torch or pin.typed in each.base for each in users)
    return "it comes with the base image" if pin.key == "torch" and from_base else ""
