"""One resolution decides every version of a target's packages. Each layer then takes its share."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from opbake.guest.indexes.refusals import refuse_foreign
from opbake.guest.indexes.serving import serving
from opbake.guest.protocol import VENDOR_TRITON, name_in
from opbake.host.settings import Settings
from opbake.lock.extensions import extension_requirement
from opbake.lock.format import Pin
from opbake.lock.indexes import companion_constraints, foreign_requirements, indexes_for, routes
from opbake.lock.layers import layer_requirements, provided_names
from opbake.lock.local_projects import backend_variables, undeclared_projects
from opbake.lock.source import Source, read_extension
from opbake.lock.team_pins import as_constraints, blaming_pins, fitting, pinned_versions
from opbake.lock.uv_resolver import Uv, as_host_errors
from opbake.model.errors import BadInput
from opbake.model.packages import Extension
from opbake.model.target import Target
from opbake.model.torch_family import is_part_of_torch
from opbake.model.versions import full_version


@dataclass(frozen=True)
class Resolution:
    target: Target
    uv: Uv
    layers: Mapping[str, list[str]]
    """What each layer asks for."""
    extensions: Mapping[str, Source]
    absent: Collection[str]
    """The packages that must not come from an index."""
    unpinned: Collection[str]
    """Those that take part, but get no pin: local projects, and what torch or the base brings by another name."""

    def versions(self, prefer: Mapping[str, Pin]) -> list[str]:
        """Return an exact requirement for every package."""
        wanted = [line for lines in self.layers.values() for line in lines]
        within = [*self.target.constraints, *companion_constraints(self.target)]
        foreign = foreign_requirements(self.target)
        if foreign:
            others = [line for line in wanted if line not in foreign]
            required = self.uv.resolve(others, without=self.absent, prefer=prefer, within=within)
            with as_host_errors(self.uv.settings):
                refuse_foreign(foreign, set(map(name_in, required)))

        def resolve(prefer: Mapping[str, Pin], pins: Sequence[str]) -> list[str]:
            return self.uv.resolve(wanted, without=self.absent, prefer=prefer, within=[*within, *pins])

        pinned = pinned_versions(self.target)
        try:
            return resolve(prefer, as_constraints(pinned))
        except BadInput:
            if not pinned:
                raise
        self._require_without_torch(pinned)
        return resolve(prefer, as_constraints(fitting(pinned, resolve)))

    def _require_without_torch(self, pinned: Mapping[str, str]) -> None:
        """Stop if the team's pins fail for another reason than the matrix's torch or DeepSpeed."""
        own = {name: version for name, version in pinned.items() if not is_part_of_torch(name)}
        within = [*self.target.constraints, *as_constraints(own)]
        try:
            self.uv.resolve(self.layers["extras"], without=[*self.absent, "torch"], prefer={}, within=within)
        except BadInput as error:
            raise blaming_pins(error, self.target) from None

    def closures(self, versions: list[str]) -> dict[str, dict[str, Pin]]:
        """Return the pins that each layer installs."""

        def closure(layer: str) -> dict[str, Pin]:
            without = self.absent if layer == "torch" else [*self.absent, "torch"]
            pins = self.uv.pins(self.layers[layer], without=without, within=versions)
            return {name: pin for name, pin in pins.items() if name not in self.unpinned}

        names = [layer for layer, lines in self.layers.items() if lines]
        with ThreadPoolExecutor() as pool:
            return dict(zip(names, pool.map(closure, names), strict=True))


@contextmanager
def resolution_of(
    target: Target, deepspeed_requires: Collection[str], prefer: Mapping[str, Pin], settings: Settings
) -> Iterator[Resolution]:
    remote = [extension for extension in target.extensions if not extension.local]
    sources = {extension.name: _read_extension(extension, target, prefer, settings) for extension in remote}
    with serving(indexes_for(target, settings)) as server, undeclared_projects(target) as projects:
        layers = layer_requirements(target) | {"deepspeed": list(deepspeed_requires)}
        of_extensions = [line for source in sources.values() for line in source.requires]
        layers["extras"] = [*target.pip, *of_extensions, *projects.values()]
        layers["extras"] += [name for name, pin in target.pinned.items() if pin.is_wanted and not pin.url]
        uv = Uv(settings, server, target.python, target.platform, target.pip_options, backend_variables(target))
        absent = ["deepspeed", *(name for name in provided_names(target) if name not in projects)]
        if target.base_brings_torch and target.accelerator.torch_toolkit == "hip":
            # The base's torch brings AMD's Triton, of a version that only the image knows.
            absent.append("triton")
        present = _present(target, uv)
        server.add_placeholders(present)
        torch = present.get("torch", target.torch_build)
        for_builds, checked = [f"torch=={torch}", *target.build_constraints], [*target.pip, *projects.values()]
        # An override would take a local project from an index.
        overrides = [line for line in target.overrides if name_in(line) not in projects]
        uv = replace(uv, build_constraints=for_builds, overrides=overrides, checked=checked)
        yield Resolution(target, uv, layers, sources, absent, [*projects, *present])


def _present(target: Target, uv: Uv) -> dict[str, str]:
    """Return the versions of what the image has without a pin of that name, so that other packages are fitted to it."""
    if target.base_brings_torch:
        channel = routes(target).channel
        return {"torch": full_version(target.torch) + (f"+{channel}" if channel else "")}
    if target.accelerator.torch_toolkit == "hip":
        for line in uv.resolve([f"torch=={target.torch_build}"], without=(), prefer={}):
            if re.fullmatch(VENDOR_TRITON, name_in(line)):
                return {"triton": line.partition("==")[2]}
    return {}


def _read_extension(extension: Extension, target: Target, prefer: Mapping[str, Pin], settings: Settings) -> Source:
    wanted, pin = Requirement(extension_requirement(extension, target)), prefer.get(extension.name)
    line = str(wanted)
    if pin and not wanted.url and wanted.specifier.contains(pin.version, prereleases=True):
        line = f"{extension.name}=={pin.version}"
    return read_extension(extension, line, target, settings)
