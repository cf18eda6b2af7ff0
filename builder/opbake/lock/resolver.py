"""From a target to its lock. One resolution decides every version; each layer then takes its share."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from opbake.guest.steps.install import channel_options
from opbake.host import wheelhouse
from opbake.host.registry import Repository
from opbake.host.settings import Settings
from opbake.lock.format import Lock, Package, Pin, Requested
from opbake.lock.layers import BUILD_TOOLS, from_channel, layer_requirements, urls
from opbake.lock.recipe import own_recipe
from opbake.lock.source import read_source
from opbake.lock.uv import Uv
from opbake.model.choices import Pull
from opbake.model.errors import BadInput, OpbakeError
from opbake.model.references import Reference
from opbake.model.target import Target

P = TypeVar("P", bound=Pin)


class Resolver:
    def __init__(self, settings: Settings, pull: Pull, note: Callable[[str], None]) -> None:
        self._settings = settings
        self._pull = pull
        self._note = note
        self._digests: dict[str, str | None] = {}

    def lock(self, target: Target, earlier: Lock | None, *, upgrade: bool = False) -> Lock:
        """Whatever `earlier` pins stays as it is, unless the matrix no longer allows it or `upgrade` is set."""
        asked = Requested.by(target)
        same_source = earlier and earlier.asked.deepspeed == asked.deepspeed
        source = read_source(target.deepspeed, earlier.deepspeed if earlier and same_source else None, self._settings)
        kept = None if upgrade else earlier
        packages = self._packages(target, source.requires, kept.packages if kept else {})
        uv = Uv(self._settings, target.python)
        within = uv.resolve(BUILD_TOOLS, without=(), prefer=kept.tools if kept else {})
        tools = uv.pins(BUILD_TOOLS, without=(), within=within)
        if kept and kept.asked.python == asked.python:
            from_index = {name: pin for name, pin in kept.packages.items() if name not in urls(target.pip)}
            packages, tools = _keeping_hashes(packages, from_index), _keeping_hashes(tools, kept.tools)
        known = earlier.bases if earlier else {}
        renew = upgrade or self._pull is Pull.ALWAYS
        return Lock(
            version=1,
            asked=asked,
            recipe=own_recipe(target.accelerator.name),
            bases={name: self._base(name, known.get(name), renew) for name in target.bases},
            deepspeed=source.pin,
            tools=tools,
            packages=packages,
        )

    def _packages(self, target: Target, requires: tuple[str, ...], prefer: Mapping[str, Pin]) -> dict[str, Package]:
        layers = layer_requirements(target) | {"deepspeed": list(requires)}
        uv = Uv(self._settings, target.python, self._channel(target))
        absent = ["deepspeed"] if "torch" in layers else ["deepspeed", "torch"]
        within = uv.resolve([each for wanted in layers.values() for each in wanted], without=absent, prefer=prefer)

        def closure(layer: str) -> dict[str, Pin]:
            return uv.pins(layers[layer], without=absent if layer == "torch" else [*absent, "torch"], within=within)

        with ThreadPoolExecutor() as pool:
            closures = dict(zip(layers, pool.map(closure, layers), strict=True))
        pins = functools.reduce(dict.__or__, closures.values())
        _refuse_moving_commits(target, pins)
        return {
            name: Package(**dict(pin), layers=[layer for layer in closures if name in closures[layer]])
            for name, pin in sorted(pins.items())
        }

    def _channel(self, target: Target) -> list[str]:
        files = wheelhouse.usable_files(target, self._settings.wheel_folders).values()
        on_hand = any(file.name.startswith("torch-") for file in files)
        needed = not on_hand or bool(from_channel(target))
        return channel_options(target.torch_channel if needed else "", self._settings.variables, locked=True)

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
                self._note(f"{base} has no digest to lock: {reason}")
        return self._digests[base]


def _keeping_hashes(pins: dict[str, P], earlier: Mapping[str, Pin]) -> dict[str, P]:
    """A release whose files have been swapped must fail to install, not be locked again."""
    same = [name for name, pin in pins.items() if name in earlier and earlier[name].version == pin.version]
    same = [name for name in same if earlier[name].sha256]
    return pins | {name: pins[name].model_copy(update={"sha256": earlier[name].sha256}) for name in same}


def _refuse_moving_commits(target: Target, pins: Mapping[str, Pin]) -> None:
    """A lock has no URL, so a package from git is pinned by the URL in the matrix."""
    for name, pin in pins.items():
        if pin.commit and pin.commit not in urls(target.pip).get(name, ""):
            fix = f"Name it under pip: with its full commit, as in {name} @ git+URL@{pin.commit}."
            raise BadInput("unpinned-commit", f"{name} comes from git, and the matrix does not pin its commit.", fix)
