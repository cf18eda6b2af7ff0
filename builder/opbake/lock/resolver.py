"""From a target to its lock, and what that changed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

from opbake.guest.indexes.serving import serving
from opbake.host.registry import Manifest, Repository
from opbake.host.settings import Settings
from opbake.lock.format import Lock, Package, Pin, Requested
from opbake.lock.indexes import indexes_for
from opbake.lock.layers import BUILD_TOOLS, urls
from opbake.lock.local_projects import local_pin
from opbake.lock.machine import obeying
from opbake.lock.resolution import resolution_of
from opbake.lock.source import read_source
from opbake.lock.team_pins import departures
from opbake.lock.uv_resolver import Uv
from opbake.model.choices import Pull
from opbake.model.errors import BadInput, OpbakeError
from opbake.model.platforms import DEFAULT_PLATFORM, Platform
from opbake.model.references import Reference
from opbake.model.target import Target
from opbake.model.text import describe_move

P = TypeVar("P", bound=Pin)


class Resolver:
    def __init__(self, settings: Settings, pull: Pull, note: Callable[[str], None]) -> None:
        self._settings = settings
        self._pull = pull
        self._note = note
        self._manifests: dict[str, Manifest | None] = {}

    def lock(self, target: Target, earlier: Lock | None, *, upgrade: bool = False, move: Collection[str] = ()) -> Lock:
        """Lock a target. A pin of `earlier` stays, unless it no longer fits, `move` names it, or `upgrade` is set."""
        asked = Requested.by(target)
        target = obeying(target, None, self._settings)
        same_source = earlier and earlier.asked.deepspeed == asked.deepspeed
        source = read_source(target.deepspeed, earlier.deepspeed if earlier and same_source else None, self._settings)
        kept = None if upgrade else earlier
        packages = self._packages(target, source.requires, kept.packages if kept else {}, move)
        tools = self._tools(target, kept.tools if kept else {})
        is_same_platform = earlier is not None and earlier.asked.platform == asked.platform
        if kept and is_same_platform and kept.asked.python == asked.python:
            elsewhere = {
                *urls(target),
                *(project.name for project in target.local_sources),
                *_given_hashes(target, packages),
            }
            from_index = {name: pin for name, pin in kept.packages.items() if name not in elsewhere}
            packages, tools = _keeping_hashes(packages, from_index), _keeping_hashes(tools, kept.tools)
        known = earlier.bases if earlier and is_same_platform else {}
        renew = upgrade or self._pull is Pull.ALWAYS
        return Lock(
            version=1,
            asked=asked,
            bases={name: self._base(name, target.platform, known.get(name), renew) for name in target.bases},
            deepspeed=source.pin,
            tools=tools,
            packages=_within_given_hashes(packages, target),
        )

    def _packages(
        self, target: Target, requires: tuple[str, ...], kept: Mapping[str, Pin], move: Collection[str]
    ) -> dict[str, Package]:
        prefer = {name: pin for name, pin in kept.items() if name not in move and pin.sha256}
        with resolution_of(target, requires, prefer, self._settings) as resolution:
            closures = resolution.closures(resolution.versions(prefer))
        closures["extensions"] = {name: source.pin for name, source in resolution.extensions.items()}
        closures["local"] = {project.name: local_pin(project) for project in target.local_sources}
        pins = {name: pin for closure in closures.values() for name, pin in closure.items()}
        _refuse_moving_commits(target, pins)
        return {
            name: Package(**dict(pin), layers=[layer for layer in closures if name in closures[layer]])
            for name, pin in sorted(pins.items())
        }

    def _tools(self, target: Target, kept: Mapping[str, Pin]) -> dict[str, Pin]:
        with serving(indexes_for(target, self._settings)) as server:
            uv = Uv(self._settings, server, target.python, target.platform)
            return uv.pins(BUILD_TOOLS, without=(), within=uv.resolve(BUILD_TOOLS, without=(), prefer=kept))

    def _base(self, base: str, platform: Platform, known: str | None, renew: bool) -> str | None:
        return known if known and not renew else self._digest(base, platform) or known

    def _digest(self, base: str, platform: Platform) -> str | None:
        reference = Reference.parse(base)
        if reference.digest or reference.is_local or self._pull is Pull.NEVER:
            return reference.digest or None
        manifest = self._manifest(reference)
        if not manifest:
            return None
        own = manifest.digest_for(platform)
        if not own:
            fix = f"Choose a base that has one, or take {platform} out of platform:."
            raise BadInput("wrong-platform", f"The base {base} has no image for {platform}.", fix)
        # An engine keeps one image under each digest, so only one platform can be pinned by the whole index's.
        return manifest.digest if platform is DEFAULT_PLATFORM else own

    def _manifest(self, reference: Reference) -> Manifest | None:
        if str(reference) not in self._manifests:
            try:
                manifest = Repository(reference, attempts=1).manifest(reference.tag or "latest")
                reason = "the registry has no such image"
            except OpbakeError as error:
                manifest, reason = None, error.message.rstrip(".")
            self._manifests[str(reference)] = manifest
            if not manifest:
                self._note(f"The digest of {reference} cannot be read: {reason}")
        return self._manifests[str(reference)]


def _given_hashes(target: Target, packages: Mapping[str, Package]) -> dict[str, tuple[str, ...]]:
    """Return the hashes that the team's files allow for these packages. Those of a pin that has moved do not count."""
    pins = {name: pin for name, pin in target.pinned.items() if pin.hashes and name in packages}
    given = {name: pin.hashes for name, pin in pins.items() if pin.url or pin.version == packages[name].version}
    return given | {name: hashes for name, hashes in target.hashes.items() if name in packages}


def _within_given_hashes(packages: dict[str, Package], target: Target) -> dict[str, Package]:
    """Narrow each pin to the hashes that the team's files give for it, if any."""
    narrowed = {}
    for name, hashes in _given_hashes(target, packages).items():
        allowed = [digest for digest in packages[name].sha256 if digest in hashes]
        if not allowed:
            source = "the requirements file" if name in target.hashes else target.pinned[name].source
            message = f"No file of {name} {packages[name].version} has a hash that {source} gives."
            raise BadInput(
                "hash-mismatch",
                message,
                "Generate the hashes again, for the image's platform and Python. Check the index too.",
            )
        narrowed[name] = packages[name].model_copy(update={"sha256": allowed})
    return packages | narrowed


def _keeping_hashes(pins: dict[str, P], earlier: Mapping[str, Pin]) -> dict[str, P]:
    """Keep the hashes of unmoved pins, so that a release whose files were swapped fails to install."""
    same = [name for name, pin in pins.items() if name in earlier and earlier[name].version == pin.version]
    same = [name for name in same if earlier[name].sha256]
    return pins | {name: pins[name].model_copy(update={"sha256": earlier[name].sha256}) for name in same}


def _refuse_moving_commits(target: Target, pins: Mapping[str, Pin]) -> None:
    """Refuse a package from git whose URL in the matrix does not pin it, as a lock has no URL."""
    for name, pin in pins.items():
        if pin.commit and pin.commit not in urls(target).get(name, ""):
            fix = f"Name it under pip: with its full commit, as in `{name} @ git+URL@{pin.commit}`."
            raise BadInput("unpinned-commit", f"{name} comes from git, and the matrix does not pin its commit.", fix)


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

    @property
    def warnings(self) -> list[str]:
        return departures(self.target, self.lock) if self.lock else []

    def describe_changes(self) -> list[str]:
        if not self.lock:
            return ["not locked, because an index cannot be reached"]
        if not self.earlier:
            return [f"{len(self.lock.versions())} pins"]
        return [describe_move(*change) for change in self.changes] or ["no pin changed"]

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.target.id,
            "ok": self.error is None,
            "changes": [dict(zip(("name", "before", "after"), change, strict=True)) for change in self.changes],
            **({"warnings": self.warnings} if self.warnings else {}),
            **({"error": self.error.as_json()} if self.error else {}),
        }


def relock(
    resolver: Resolver, target: Target, earlier: Lock | None, *, upgrade: bool = False, move: Collection[str] = ()
) -> Relocked:
    try:
        return Relocked(target, earlier, resolver.lock(target, earlier, upgrade=upgrade, move=move))
    except OpbakeError as error:
        return Relocked(target, earlier, error=error)
