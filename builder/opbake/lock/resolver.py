"""From a target to its lock. One resolution decides every version; each layer then takes its share."""

import functools
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from packaging.requirements import Requirement

from opbake.guest.steps.uv import channel_options
from opbake.host import wheelhouse
from opbake.host.registry import Repository
from opbake.host.settings import Settings
from opbake.lock.format import Lock, Package, Pin, Requested
from opbake.lock.layers import (
    BUILD_TOOLS,
    extension_requirement,
    from_channel,
    layer_requirements,
    provided_names,
    urls,
)
from opbake.lock.projects import backend_variables, local_pin, undeclared_projects
from opbake.lock.source import Source, read_extension, read_source
from opbake.lock.uv import Uv
from opbake.model.choices import Pull
from opbake.model.errors import BadInput, OpbakeError
from opbake.model.packages import Extension
from opbake.model.references import Reference
from opbake.model.target import Target

P = TypeVar("P", bound=Pin)


class Resolver:
    def __init__(self, settings: Settings, pull: Pull, note: Callable[[str], None]) -> None:
        self._settings = settings
        self._pull = pull
        self._note = note
        self._digests: dict[str, str | None] = {}

    def lock(self, target: Target, earlier: Lock | None, *, upgrade: bool = False, move: Collection[str] = ()) -> Lock:
        """What `earlier` pins stays, unless the matrix no longer allows it, `move` names it, or `upgrade` is set."""
        asked = Requested.by(target)
        same_source = earlier and earlier.asked.deepspeed == asked.deepspeed
        source = read_source(target.deepspeed, earlier.deepspeed if earlier and same_source else None, self._settings)
        kept = None if upgrade else earlier
        packages = self._packages(target, source.requires, kept.packages if kept else {}, move)
        uv = Uv(self._settings, target.python)
        within = uv.resolve(BUILD_TOOLS, without=(), prefer=kept.tools if kept else {})
        tools = uv.pins(BUILD_TOOLS, without=(), within=within)
        if kept and kept.asked.python == asked.python:
            elsewhere = {*urls(target), *(each.name for each in target.local_sources), *target.hashes}
            from_index = {name: pin for name, pin in kept.packages.items() if name not in elsewhere}
            packages, tools = _keeping_hashes(packages, from_index), _keeping_hashes(tools, kept.tools)
        known = earlier.bases if earlier else {}
        renew = upgrade or self._pull is Pull.ALWAYS
        return Lock(
            version=1,
            asked=asked,
            bases={name: self._base(name, known.get(name), renew) for name in target.bases},
            deepspeed=source.pin,
            tools=tools,
            packages=_within_given_hashes(packages, target),
        )

    def _packages(
        self, target: Target, requires: tuple[str, ...], kept: Mapping[str, Pin], move: Collection[str]
    ) -> dict[str, Package]:
        prefer = {name: pin for name, pin in kept.items() if name not in move and pin.sha256}
        sources = {each.name: self._extension(each, target, prefer) for each in target.extensions if not each.local}
        layers = layer_requirements(target) | {"deepspeed": list(requires)}
        uv = Uv(self._settings, target.python, [*self._indexes(target), *target.pip_options], backend_variables(target))
        with undeclared_projects(target) as projects:
            extras = [*layers.get("extras", ()), *(each for source in sources.values() for each in source.requires)]
            layers["extras"] = [*extras, *projects.values()]
            absent = ["deepspeed", *(name for name in provided_names(target) if name not in projects)]
            absent += [] if "torch" in layers else ["torch"]
            wanted = [each for layer in layers.values() for each in layer]
            within = uv.resolve(wanted, without=absent, prefer=prefer, within=target.constraints)

            def closure(layer: str) -> dict[str, Pin]:
                return uv.pins(layers[layer], without=absent if layer == "torch" else [*absent, "torch"], within=within)

            with ThreadPoolExecutor() as pool:
                names = [layer for layer in layers if layers[layer]]
                closures = dict(zip(names, pool.map(closure, names), strict=True))
        closures["extras"] = {name: pin for name, pin in closures.get("extras", {}).items() if name not in projects}
        closures["extensions"] = {name: source.pin for name, source in sources.items()}
        closures["local"] = {each.name: local_pin(each) for each in target.local_sources}
        pins = functools.reduce(dict.__or__, closures.values())
        _refuse_moving_commits(target, pins)
        return {
            name: Package(**dict(pin), layers=[layer for layer in closures if name in closures[layer]])
            for name, pin in sorted(pins.items())
        }

    def _extension(self, extension: Extension, target: Target, prefer: Mapping[str, Pin]) -> Source:
        wanted, pin = Requirement(extension_requirement(extension, target)), prefer.get(extension.name)
        is_kept = pin and not wanted.url and wanted.specifier.contains(pin.version, prereleases=True)
        line = f"{extension.name}=={pin.version}" if pin and is_kept else str(wanted)
        return read_extension(extension, line, target.python, self._settings)

    def _indexes(self, target: Target) -> list[str]:
        files = wheelhouse.usable_files(target, self._settings.wheel_folders).values()
        on_hand = any(file.name.startswith("torch-") for file in files)
        channel = target.torch_channel if not on_hand or from_channel(target) else ""
        toolkit_index = target.accelerator.toolkit_index(target)
        return channel_options(channel, self._settings.variables, locked=True, toolkit_index=toolkit_index)

    def _base(self, base: str, known: str | None, renew: bool) -> str | None:
        return known if known and not renew else self._digest(base) or known

    def _digest(self, base: str) -> str | None:
        reference = Reference.parse(base)
        if reference.digest or reference.is_local or self._pull is Pull.NEVER:
            return reference.digest or None
        if base not in self._digests:
            try:
                manifest = Repository(reference, attempts=1).manifest(reference.tag or "latest")
                reason = "the registry has no such image"
            except OpbakeError as error:
                manifest, reason = None, error.message.rstrip(".")
            self._digests[base] = manifest.digest if manifest else None
            if not manifest:
                self._note(f"The digest of {base} cannot be read: {reason}")
        return self._digests[base]


def _within_given_hashes(packages: dict[str, Package], target: Target) -> dict[str, Package]:
    """Where a requirements file gives hashes, only those files may be installed."""
    narrowed = {}
    for name in target.hashes.keys() & packages.keys():
        if not (allowed := [each for each in packages[name].sha256 if each in target.hashes[name]]):
            message = f"No file of {name} {packages[name].version} has a hash that the requirements file gives."
            raise BadInput("hash-mismatch", message, "Generate the hashes again, and check the index or mirror.")
        narrowed[name] = packages[name].model_copy(update={"sha256": allowed})
    return packages | narrowed


def _keeping_hashes(pins: dict[str, P], earlier: Mapping[str, Pin]) -> dict[str, P]:
    """A release whose files have been swapped must fail to install, not be locked again."""
    same = [name for name, pin in pins.items() if name in earlier and earlier[name].version == pin.version]
    same = [name for name in same if earlier[name].sha256]
    return pins | {name: pins[name].model_copy(update={"sha256": earlier[name].sha256}) for name in same}


def _refuse_moving_commits(target: Target, pins: Mapping[str, Pin]) -> None:
    """A lock has no URL, so a package from git is pinned by the URL in the matrix."""
    for name, pin in pins.items():
        if pin.commit and pin.commit not in urls(target).get(name, ""):
            fix = f"Name it in the matrix with its full commit, as in {name} @ git+URL@{pin.commit}."
            raise BadInput("unpinned-commit", f"{name} comes from git, and the matrix does not pin its commit.", fix)
