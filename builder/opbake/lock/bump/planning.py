"""Each pin in turn takes the newest version with which the matrix still loads and resolves."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import InvalidVersion, Version

from opbake.guest.indexes.choosing import Indexes
from opbake.guest.indexes.pages import PackageFile
from opbake.guest.protocol import StepError
from opbake.host.files import decode_text, write_atomically
from opbake.host.settings import Settings
from opbake.lock import LockFolder
from opbake.lock.bump.pins import TypedPin, find_pins, with_version
from opbake.lock.indexes import routes
from opbake.lock.resolver import Relocked, Resolver, relock
from opbake.lock.uv_resolver import as_host_errors
from opbake.matrix import Matrix, load_matrix
from opbake.model.errors import BadInput, OpbakeError, Unavailable
from opbake.model.packages import name_of
from opbake.model.problems import InvalidFile
from opbake.model.target import Target
from opbake.model.versions import full_version

# Python and the toolkits go with a base image and a driver, so people move those.
BUMPED_KEYS = ("deepspeed", "torch")


@dataclass(frozen=True)
class Releases:
    settings: Settings
    _known: dict[tuple[str, str], set[Version]] = field(default_factory=dict)

    def of(self, package: str, target: Target) -> set[Version]:
        """Return the final releases that have not been withdrawn; for torch, those of the target's channel."""
        channel = target.torch_channel if package == "torch" else ""
        if (package, channel) not in self._known:
            with as_host_errors(self.settings):
                self._known[package, channel] = _final_releases(self._files(package, target), channel)
        if not self._known[package, channel]:
            where = f"torch's {channel} index" if channel else "the package index"
            fix = "Check the network and the index's settings."
            raise Unavailable("index-unavailable", f"{where} cannot be read, or has no {package}", fix)
        return self._known[package, channel]

    def _files(self, package: str, target: Target) -> list[PackageFile]:
        # DeepSpeed is built from source, so a wheel of it is no release.
        is_torch = package == "torch"
        indexes = Indexes(self.settings.host_environment(), routes(target), suits=lambda f: is_torch or not f.is_wheel)
        files = indexes.files(package)
        if is_torch:
            # With a wheel of torch on hand, its channel has not been asked, and need not be within reach.
            with contextlib.suppress(StepError):
                return [*files, *indexes.from_vendor(package)]
        return files


def _final_releases(files: list[PackageFile], channel: str) -> set[Version]:
    releases = set()
    for file in files:
        with contextlib.suppress(InvalidVersion):
            version = Version(file.version)
            is_final = not (version.is_prerelease or version.is_postrelease or "data-yanked" in file.facts)
            if is_final and (version.local or "") == channel:
                releases.add(Version(version.public))
    return releases


@dataclass(frozen=True)
class PinUpdate:
    pin: TypedPin
    after: Version | None = None
    why_not_newer: str = ""
    unchecked: bool = False
    """An index could not be read."""
    unselected: tuple[str, ...] = ()
    """The targets that were not selected, and move because they use this pin too."""


@dataclass
class Plan:
    """Nothing is written until `apply`."""

    original: Matrix
    selection: frozenset[str]
    """The ids of the selected targets, before the bump."""
    resolver: Resolver
    releases: Releases
    on_try: Callable[[str], None]
    outcomes: list[PinUpdate] = field(default_factory=list)
    relocked: dict[int, Relocked] = field(default_factory=dict)
    """By the target's position, which a bump keeps even where it changes an id."""
    package_errors: dict[str, OpbakeError] = field(default_factory=dict)
    unlocked: list[str] = field(default_factory=list)
    """The targets whose packages have no pins to move."""

    def __post_init__(self) -> None:
        self._content = self.original.path.read_bytes()
        self._targets = self.original.targets
        self._locks = LockFolder.of(self.original)

    def bump(self, key: str) -> None:
        for position in range(len(self._pins(key))):
            # An edit can shift what follows it on the line, so the places are found anew.
            pin = self._pins(key)[position]
            users = self._users_of(pin)
            if not self.selection.isdisjoint(users):
                update = self._move(pin)
                unselected = tuple(user for user in users if update.after and user not in self.selection)
                self.outcomes.append(replace(update, unselected=unselected))

    def bump_packages(self, only: str | None) -> None:
        """Move the packages under `pip:` and `extensions:`, within their specifiers. A uv.lock's are left to uv."""
        for position, target in enumerate(self._targets):
            asked = [name for name in map(name_of, target.requested_packages) if name not in target.pinned]
            names = [name for name in asked if only in (None, name)]
            original = self.original.targets[position]
            if original.id not in self.selection or not names:
                continue
            earlier = self.relocked.get(position) or Relocked(target, self._locks.read(original))
            if not earlier.earlier:
                self.unlocked.append(target.id)
                continue
            self.on_try(f"trying newer packages for {target.id}")
            result = relock(self.resolver, target, earlier.lock or earlier.earlier, move=names)
            if result.error:
                self.package_errors[target.id] = result.error
            elif result.changes:
                self.relocked[position] = replace(result, earlier=earlier.earlier)

    @property
    def changed(self) -> bool:
        return any(pin.after for pin in self.outcomes) or any(lock.changes for lock in self.relocked.values())

    @property
    def unchecked(self) -> list[str]:
        """List why some pins could not be compared with an index."""
        of_packages = (error.message for error in self.package_errors.values() if isinstance(error, Unavailable))
        return [*(outcome.why_not_newer for outcome in self.outcomes if outcome.unchecked), *of_packages]

    def apply(self) -> None:
        """Write the locks, then the matrix. A lock that is ahead is only stale, and the next bump repairs it."""
        for result in self.relocked.values():
            if result.lock:
                self._locks.write(result.target, result.lock)
        if any(outcome.after for outcome in self.outcomes):
            write_atomically(self.original.path, self._content)
        kept = {target.id for target in self._targets}
        for renamed in (target for target in self.original.targets if target.id not in kept):
            self._locks.path(renamed).unlink(missing_ok=True)

    def _pins(self, key: str) -> list[TypedPin]:
        return find_pins(self.original.path, self._content, key)

    def _users_of(self, pin: TypedPin) -> list[str]:
        """List the targets that have a pin's version, by their ids before the bump."""
        return [
            original.id
            for original, target in zip(self.original.targets, self._targets, strict=True)
            if target.name in pin.entries and full_version(str(getattr(target, pin.key))) == full_version(pin.typed)
        ]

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
        result = relock(self.resolver, new, self._locks.read(original))
        # A target with no lock resolves when it is built, so an index out of reach here holds nothing up.
        if result.error and (result.earlier or not isinstance(result.error, Unavailable)):
            raise result.error
        return result


def _why_held(pin: TypedPin, users: Sequence[Target]) -> str:
    if pin.held:
        return "it is marked `opbake: hold`"
    # As in pytorch/pytorch:2.8.0-cuda12.8, but not nvidia/cuda:12.8.0.
    named = re.compile(rf"torch[a-z_:/-]*{re.escape(pin.typed)}(?![0-9])")
    from_base = any(target.base_brings_torch or named.search(target.base) for target in users)
    return "it comes with the base image" if pin.key == "torch" and from_base else ""
