"""What each build step is asked to do, as data. A step runs again only when its own request changes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opbake.guest.headers import SYSTEM_LIBRARIES, Header
from opbake.guest.protocol import Request
from opbake.host.files import sha256_of
from opbake.host.wheelhouse import PACKAGE_LINKS, SOURCE_LINKS
from opbake.lock.format import Lock
from opbake.lock.layers import (
    BUILD_TOOLS,
    extension_requirement,
    from_channel,
    layer_requirements,
    pinned_line,
    provided_names,
    source_request,
    urls,
    with_hashes,
)
from opbake.model.extensions import KNOWN_EXTENSIONS, KnownExtension
from opbake.model.packages import Extension, LocalPackage, name_of
from opbake.model.target import Target
from opbake.pipeline.render.compile_request import compile_request
from opbake.pipeline.render.parts import matching, package_parts, torch_parts
from opbake.pipeline.team_files import place_of


def step_requests(target: Target, lock: Lock | None, wheels: Mapping[str, Path]) -> dict[str, Request]:
    wanted, sources = layer_requirements(target), urls(target)
    toolkit_index = target.accelerator.toolkit_index(target)

    def local_files(folder: str) -> Request:
        # Podman reuses a step whose mounted files have changed, so the request names their contents.
        return {"local_files": [sha256_of(path) for place, path in wheels.items() if place.startswith(folder)]}

    def pins(layer: str) -> Request:
        if not lock:
            return local_files(PACKAGE_LINKS)
        pinned = lock.layer(layer).items()
        provided = provided_names(target)
        return {
            "pins": {name: pinned_line(name, pin, sources.get(name)) for name, pin in pinned if name not in provided}
        }

    def packages(layer: str, title: str, lines: Sequence[str], *own: str) -> Request:
        """`own` names the packages that this layer provides itself."""
        is_teams = layer not in ("requirements", "toolchain", "deepspeed")
        return {
            "layer": title,
            "packages": [with_hashes(line, target.hashes.get(name_of(line), ()) if is_teams else ()) for line in lines],
            "constraints": () if lock else target.constraints,
            "options": target.pip_options if is_teams else (),
            "provided": [name for name in provided_names(target) if name not in own] if is_teams else (),
            **pins(layer),
        }

    def build(local: Iterable[LocalPackage]) -> Request:
        env = {name: value for name, value in target.env.items() if name.startswith("SETUPTOOLS_SCM_")}
        return {
            "march": f"-march={target.cpu_baseline.name}",
            "known_extensions": [name for name, known in KNOWN_EXTENSIONS.items() if not known.repository],
            "local": [{"name": e.name, "requirement": e.requirement, "path": place_of(e), "env": env} for e in local],
        }

    torch = {"layer": "torch", "torch": target.torch_build}
    channel = {"channel": target.torch_channel}
    requests = {
        "source": source_request(target.deepspeed, lock.deepspeed if lock else None)
        | ({} if lock else local_files(SOURCE_LINKS)),
        "torch": torch
        | channel
        | pins("torch")
        | {
            "toolkit_index": toolkit_index,
            "from_base": target.base_brings_torch,
            "bundled_libraries": target.accelerator.bundled_libraries,
        },
        "build-torch": torch | {"borrow": True},
        "requirements": packages("requirements", "DeepSpeed's requirements", wanted["requirements"]),
        "toolchain": packages("toolchain", "the toolchain", wanted["toolchain"])
        | channel
        | {"toolkit_index": toolkit_index},
        "compile": compile_request(target),
        "deepspeed": packages("deepspeed", "DeepSpeed", ()),
    }
    requests |= _split_torch(requests["torch"], torch_parts(target))
    if target.pip or (lock and lock.layer("extras")):
        extras = packages("extras", "packages", target.pip) | channel | {"from_channel": from_channel(target)}
        requests["extras"] = extras | build(())
        requests |= _split_extras(extras, target, lock) if lock else {}
    for extension in target.extensions:
        request = packages("none", extension.name, [extension_requirement(extension, target)], extension.name)
        requests[f"extension-{extension.name}"] = (
            request | build(filter(None, [extension.local])) | _extension_request(extension, target, lock)
        )
    if local := target.local_packages:
        request = packages("none", "local packages", [each.requirement for each in local], *(e.name for e in local))
        requests["local"] = request | build(local)
    return requests


def _split_torch(whole: Request, parts: Mapping[str, str]) -> dict[str, Request]:
    """A locked part does not name torch's version, so that a new torch leaves it alone."""
    requests, rest = {}, dict(whole.get("pins", {}))
    for part, pattern in parts.items():
        if "pins" not in whole:
            requests[f"torch-{part}"] = whole | {"title": part, "part": pattern}
        elif pins := {name: rest.pop(name) for name in matching(pattern, rest)}:
            requests[f"torch-{part}"] = whole | {"title": part, "torch": "", "pins": pins}
    return requests | {"torch": whole | {"pins": rest} if "pins" in whole else whole}


def _split_extras(whole: Request, target: Target, lock: Lock) -> dict[str, Request]:
    # On a base that brings torch, the earlier layers may have kept a version that these packages cannot use.
    earlier = {} if target.base_brings_torch else lock.layer("torch") | lock.layer("requirements")
    pins = whole["pins"]
    parts = package_parts(pins.keys() - earlier.keys(), set(map(name_of, target.pip)))
    return {
        f"extras-{part}": whole
        | {
            "title": names[0] if len(names) == 1 else f"{len(names)} packages",
            "is_part": True,
            "packages": whole["packages"] if target.base_brings_torch else [],
            "pins": {name: pins[name] for name in names},
        }
        for part, names in parts.items()
    }


def _extension_request(extension: Extension, target: Target, lock: Lock | None) -> Request:
    known, accelerator = KNOWN_EXTENSIONS.get(extension.name, KnownExtension(extension.name)), target.accelerator
    values = {
        "accelerator": accelerator.name,
        "gpu": "1" if accelerator.torch_toolkit else "0",
        "archs": ";".join(target.archs),
        "sm": ";".join(re.sub(r"\D", "", arch) for arch in target.archs),
    }
    variables = {name: value.format_map(values) for name, value in known.variables.items()}
    # With no card in sight, torch and most packages would build for the CPU, or for every arch that exists.
    usual = {accelerator.arch_variable: values["archs"], "FORCE_CUDA": "1"} if accelerator.arch_variable else {}
    source = with_hashes(extension_requirement(extension, target), target.hashes.get(extension.name, ()))
    if lock and extension.name in lock.packages and not extension.local:
        source = pinned_line(extension.name, lock.packages[extension.name], urls(target).get(extension.name))
    return {
        "name": extension.name,
        "source": source,
        "compile": compile_request(replace(target, ops=())),
        "variables": usual | variables | dict(extension.env),
        "replace_archs": known.hard_coded_archs,
        "gigabytes_per_job": known.gigabytes_per_job,
    }


def tool_requirements(lock: Lock | None) -> list[str]:
    """For pip, which requires hashes as soon as it sees one."""
    return [pinned_line(name, pin) for name, pin in lock.tools.items()] if lock else list(BUILD_TOOLS)


def _system_needs(target: Target) -> list[Header]:
    return [need for name, need in SYSTEM_LIBRARIES.items() if any(name in op.libraries for op in target.ops)]


def build_packages(target: Target) -> list[str]:
    git = ["git"] if target.deepspeed.git or any(url.startswith("git") for url in urls(target).values()) else []
    # UBI's own repositories have no ccache.
    return ["apt:ccache", *git] + [
        name for need in _system_needs(target) for name in (f"apt:{need.apt}", f"dnf:{need.dnf}")
    ]


def runtime_packages(target: Target) -> list[str]:
    for_ops = (name for need in _system_needs(target) for name in need.runtime)
    return [*target.accelerator.runtime_packages(target), *for_ops, *target.system]
