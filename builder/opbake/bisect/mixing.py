"""Targets and locks that lie between the two ends. uv decides which of them resolve."""

import functools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from opbake.bisect.changes import BASE_KEYS, Kind, base_name, changes_between, is_from_index, lines_for
from opbake.bisect.ends import End
from opbake.guest.protocol import name_in
from opbake.host.settings import Settings
from opbake.lock.format import Lock, Package, Requested
from opbake.lock.layers import provided_names
from opbake.lock.machine import obeying
from opbake.lock.resolution import Resolution, resolution_of
from opbake.lock.source import read_source
from opbake.matrix.requirements.projects import requirements_of
from opbake.model.errors import BadInput
from opbake.model.packages import name_of
from opbake.model.target import DeepSpeed, Target

Names = frozenset[str]
"""The changes that are made. Everything else is as at the good end."""

_OF_TORCH = ("torch", "torch_index", "toolkit", "toolchain")


class Mixer:
    def __init__(self, good: End, bad: End, settings: Settings) -> None:
        self.good, self.bad, self._settings = good, bad, settings
        self.changes = changes_between(good, bad)
        self._packages = sorted({*good.lock.packages, *bad.lock.packages} - {"torch"})
        # These hold for one bisection, so each instance has its own.
        self.resolved = functools.cache(self._resolved)
        self.end = functools.cache(self._end)
        self._try = functools.cache(self._with_dragged)
        self._requires: dict[DeepSpeed, tuple[str, ...]] = {}

    def of_kind(self, *kinds: Kind) -> Names:
        return frozenset(name for name, change in self.changes.items() if change.kind in kinds)

    def moves_a_digest(self) -> bool:
        good, bad = (set(filter(None, end.lock.bases.values())) for end in (self.good, self.bad))
        return good != bad

    def choices(self) -> list[Names]:
        """List what a trial can ask for. The resolver adds the rest."""
        tied = [self.of_kind(Kind.TOOL)]
        old, new = self.good.target, self.bad.target
        if old.base_brings_torch or new.base_brings_torch or old.toolkit != new.toolkit:
            tied.append(self.of_kind(Kind.BASE) | ({"torch"} & self.changes.keys()))
        apart = self.changes.keys() - self.of_kind(Kind.FOLLOWER).union(*tied)
        return [*filter(None, tied), *(frozenset([name]) for name in self.changes if name in apart)]

    def _resolved(self, chosen: Names) -> Names:
        """Return the changes that a lock has, once it has the chosen ones."""
        if not chosen:
            return chosen
        found = self._try(chosen)
        if not isinstance(found, BadInput):
            return found
        # The resolver can move only packages from an index, so it takes some of the other choices.
        others = [names for names in self.choices() if not names <= chosen | self.of_kind(Kind.MOVED)]
        needed = chosen.union(*others)
        found = self._try(needed)
        if isinstance(found, BadInput):
            raise found
        for names in others:
            fewer = self._try(needed - names)
            if not isinstance(fewer, BadInput):
                needed, found = needed - names, fewer
        return found

    def _with_dragged(self, chosen: Names) -> Names | BadInput:
        """Resolve, and choose whatever had to move too, until every version is that of an end."""
        try:
            with self._resolution(chosen) as (resolution, prefer):
                versions = {name_in(line): line.partition("==")[2] for line in resolution.versions(prefer)}
        except BadInput as error:
            return error
        made = frozenset(name for name in self.changes if self._is_made(name, chosen, versions))
        dragged = made - chosen - self.of_kind(Kind.FOLLOWER)
        return self._try(chosen | dragged) if dragged else made

    def _is_made(self, name: str, chosen: Names, versions: dict[str, str]) -> bool:
        change = self.changes[name]
        if name not in self._packages:
            return name in chosen
        if not change.bad:
            return name not in versions and (name in chosen or change.kind is Kind.FOLLOWER)
        has_moved = change.kind is Kind.MOVED or not change.good
        return name in chosen or (has_moved and versions.get(name, change.good) != change.good)

    def _end(self, made: Names) -> End:
        """Return the target and the lock with these changes. Each pin keeps the hashes of the end that it is from."""
        if made == self.changes.keys():
            return self.bad
        target = self._target(made)
        if not made:
            return End(target, self.good.lock)
        with self._resolution(made) as (resolution, prefer):
            layers = resolution.closures(resolution.versions(prefer))
        packages = {name: prefer[name] for name in provided_names(target)}
        for name, found in {name: pin for layer in layers.values() for name, pin in layer.items()}.items():
            pin = prefer[name] if name in prefer and prefer[name].version == found.version else found
            its_layers = [layer for layer in layers if name in layers[layer]]
            packages[name] = Package(version=pin.version, sha256=pin.sha256, commit=pin.commit, layers=its_layers)
        lock = Lock(
            version=1,
            asked=Requested.by(target),
            bases={name: self._base_side(key, made).lock.bases.get(name) for key, name in _bases(target).items()},
            deepspeed=self._side("deepspeed", made).lock.deepspeed,
            tools=(self.bad if made & self.of_kind(Kind.TOOL) else self.good).lock.tools,
            packages=dict(sorted(packages.items())),
        )
        return End(target, lock)

    def _side(self, name: str, made: Collection[str]) -> End:
        """Return the end to take a thing from. What is no change is the working tree's."""
        return self.good if name in self.changes and name not in made else self.bad

    def _base_side(self, key: str, made: Names) -> End:
        return self._side(base_name(self.good, self.bad, key), made)

    def _target(self, made: Names) -> Target:
        """Return the working tree's target, with what the good end asked for wherever a change is not made."""
        sides = {name: self._side(name, made) for name in self._packages}
        sides = {name: end for name, end in sides.items() if name in end.lock.packages}
        lines = [line for name, end in sides.items() for line in lines_for(name, end) or self._bare_lines(name)]
        parts = [(end.target, {name for name in sides if sides[name] is end}) for end in (self.good, self.bad)]
        deepspeed, target = self._side("deepspeed", made).target.deepspeed, self.bad.target
        return replace(
            target,
            **{key: getattr(self._base_side(key, made).target, key) for key in BASE_KEYS},
            **{key: getattr(self._side("torch", made).target, key) for key in _OF_TORCH},
            deepspeed=deepspeed,
            ops=tuple(op for op in target.ops if op.exists(target.accelerator.name, deepspeed.release)),
            pip=tuple(lines),
            constraints=tuple(line for one, names in parts for line in one.constraints if name_of(line) in names),
            hashes={name: one.hashes[name] for one, names in parts for name in one.hashes if name in names},
            pinned={name: one.pinned[name] for one, names in parts for name in one.pinned if name in names},
            extensions=tuple(built for one, names in parts for built in one.extensions if built.name in names),
            local_packages=tuple(own for one, names in parts for own in one.local_packages if own.name in names),
        )

    def _bare_lines(self, name: str) -> list[str]:
        """Ask for a package that both ends have and only one names, so that no trial loses it."""
        ends = (self.good, self.bad)
        is_in_both = all(name in end.lock.packages for end in ends)
        return [name] if is_in_both and any(lines_for(name, end) for end in ends) else []

    @contextmanager
    def _resolution(self, chosen: Names) -> Iterator[tuple[Resolution, dict[str, Package]]]:
        """Yield a resolution in which only the moved packages that are not chosen are free, and the pins to prefer."""
        target, free = self._target(chosen), self.of_kind(Kind.MOVED) - chosen
        ends = {name: self.bad if name in chosen else self.good for name in ("torch", *self._packages)}
        prefer = {name: end.lock.packages[name] for name, end in ends.items() if name in end.lock.packages}
        pins = self.good.lock.packages | self.bad.lock.packages | prefer
        within = [self._range(name) for name in free]
        for name in pins.keys() - free - {"torch"}:
            if is_from_index(name, self._side(name, chosen)):
                within.append(f"{name}=={pins[name].version}")
        pip = [_unversioned(line) if name_of(line) in free else line for line in target.pip]
        # Only a project's own requirements tie it to the versions that it was changed for.
        changed = self.of_kind(Kind.MOVED, Kind.NAMED).difference(provided_names(target))
        for project in target.local_sources:
            requires = requirements_of(project.name, project.requires or (), project.extras, target.markers)
            pip += [str(line) for line in requires if name_of(line.name) in changed]
        lifted = {name: replace(pin, version="", hashes=()) for name, pin in target.pinned.items()}
        target = replace(target, pip=tuple(pip), constraints=tuple(within), pinned=lifted)
        target = obeying(target, None, self._settings)
        with resolution_of(target, self._deepspeed_requires(chosen), pins, self._settings) as resolution:
            yield resolution, pins

    def _range(self, name: str) -> str:
        low, high = sorted(Version(end.lock.packages[name].version) for end in (self.good, self.bad))
        return f"{name}>={low.public},<={high.public}"

    def _deepspeed_requires(self, chosen: Names) -> tuple[str, ...]:
        end = self._side("deepspeed", chosen)
        if end.target.deepspeed not in self._requires:
            source = read_source(end.target.deepspeed, end.lock.deepspeed, self._settings)
            self._requires[end.target.deepspeed] = source.requires
        return self._requires[end.target.deepspeed]


def _bases(target: Target) -> dict[str, str]:
    return {key: getattr(target, key) for key in BASE_KEYS if getattr(target, key)}


def _unversioned(line: str) -> str:
    requirement = Requirement(line)
    requirement.specifier = SpecifierSet()
    return str(requirement)
