"""What differs between the two ends."""

import hashlib
from dataclasses import dataclass
from enum import Enum, auto

from packaging.requirements import Requirement

from opbake.bisect.ends import End
from opbake.lock.layers import provided_names
from opbake.model.packages import applies, name_of
from opbake.model.text import describe_move

BASE_KEYS = ("base", "build_base")


class Kind(Enum):
    BASE = auto()
    TOOL = auto()
    KEY = auto()
    """torch or DeepSpeed, which have their own keys in the matrix."""
    MOVED = auto()
    """A package from an index, which the resolver can take at either version."""
    NAMED = auto()
    """A package that the team added, removed, or takes from a source of its own."""
    FOLLOWER = auto()
    """A package that comes or goes only with those that require it."""


@dataclass(frozen=True)
class Change:
    name: str
    good: str | None
    bad: str | None
    kind: Kind

    def __str__(self) -> str:
        return describe_move(self.name, self.good, self.bad)

    def as_json(self) -> dict[str, object]:
        return {"name": self.name, "good": self.good, "bad": self.bad}


def changes_between(good: End, bad: End) -> dict[str, Change]:
    """Return the changes by name."""
    changes = [_base_change(good, bad, key) for key in BASE_KEYS]
    for name in sorted({*good.lock.tools, *bad.lock.tools}):
        old, new = (end.lock.versions().get(f"{name} (build tool)") for end in (good, bad))
        changes.append(Change(f"{name} (build tool)", old, new, Kind.TOOL))
    changes.append(Change("torch", good.target.torch_build, bad.target.torch_build, Kind.KEY))
    changes.append(Change("deepspeed", good.lock.versions()["deepspeed"], bad.lock.versions()["deepspeed"], Kind.KEY))
    for name in sorted({*good.lock.packages, *bad.lock.packages} - {"torch"}):
        changes.append(_package_change(good, bad, name))
    return {change.name: change for change in changes if change.good != change.bad}


def base_name(good: End, bad: End, key: str) -> str:
    return str(getattr(bad.target, key) or getattr(good.target, key))


def _base_change(good: End, bad: End, key: str) -> Change:
    old, new = getattr(good.target, key), getattr(bad.target, key)
    if old == new:
        return Change(new, good.lock.bases.get(old), bad.lock.bases.get(new), Kind.BASE)
    return Change(base_name(good, bad, key), good.lock.pinned(old) or None, bad.lock.pinned(new) or None, Kind.BASE)


def lines_for(name: str, end: End) -> list[str]:
    """List the `pip:` requirements that name a package, and apply to the image."""
    return [line for line in end.target.pip if name_of(line) == name and applies(Requirement(line), end.target.markers)]


def is_from_index(name: str, end: End) -> bool:
    own = provided_names(end.target)
    pinned = end.target.pinned.get(name)
    has_url = (pinned and pinned.url) or any(Requirement(line).url for line in lines_for(name, end))
    return name not in own and not has_url


def _package_change(good: End, bad: End, name: str) -> Change:
    old, new = good.lock.packages.get(name), bad.lock.packages.get(name)
    from_index = is_from_index(name, good) and is_from_index(name, bad)
    before, after = ((pin.commit or pin.version) if pin else None for pin in (old, new))
    if not (old and new):
        end = good if old else bad
        pinned = end.target.pinned.get(name)
        is_named = not from_index or lines_for(name, end) or (pinned and pinned.is_wanted)
        return Change(name, before, after, Kind.NAMED if is_named else Kind.FOLLOWER)
    is_folder = not (old.sha256 or old.commit or new.sha256 or new.commit)
    if before != after and not is_folder:
        return Change(name, before, after, Kind.MOVED if from_index else Kind.NAMED)
    # A project's own code and version are the working tree's in every trial, unless it asks for other packages.
    has_other_files = bool(old.sha256) and set(old.sha256).isdisjoint(new.sha256)
    if not has_other_files and _request(name, good) == _request(name, bad):
        return Change(name, after, after, Kind.NAMED)
    if before == after:
        before, after = f"{before} ({_short_hash(name, good)})", f"{after} ({_short_hash(name, bad)})"
    return Change(name, before, after, Kind.NAMED)


def _request(name: str, end: End) -> object:
    """Return what, beside its version, decides which packages one brings."""
    extras = sorted({extra for line in lines_for(name, end) for extra in Requirement(line).extras})
    projects = [project for project in end.target.local_sources if project.name == name]
    return extras, [(project.extras, project.requires, project.declaration) for project in projects]


def _short_hash(name: str, end: End) -> str:
    return hashlib.sha256(repr((end.lock.packages[name].sha256, _request(name, end))).encode()).hexdigest()[:7]
