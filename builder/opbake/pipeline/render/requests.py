"""What each build step is asked to do, as data. A step runs again only when its own request changes."""

from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import Requirement

from opbake.guest.headers import SYSTEM_LIBRARIES, Header
from opbake.guest.protocol import Request
from opbake.host.files import sha256_of
from opbake.host.wheelhouse import PACKAGE_LINKS, SOURCE_LINKS
from opbake.lock.format import Lock, Pin
from opbake.lock.layers import BUILD_TOOLS, from_channel, layer_requirements, source_request, urls
from opbake.model.target import Target
from opbake.pipeline.render.compile_request import compile_request


def step_requests(target: Target, lock: Lock | None, wheels: Mapping[str, Path]) -> dict[str, Request]:
    accelerator, wanted = target.accelerator, layer_requirements(target)

    def local_files(folder: str) -> Request:
        # Podman reuses a step whose mounted files have changed, so the request names their contents.
        return {"local_files": [sha256_of(path) for place, path in wheels.items() if place.startswith(folder)]}

    def pins(layer: str) -> Request:
        return {"pins": _requirement_lines(lock.layer(layer), urls(target.pip))} if lock else local_files(PACKAGE_LINKS)

    def packages(layer: str, title: str) -> Request:
        return {"layer": title, "packages": wanted.get(layer, []), **pins(layer)}

    torch = {
        "layer": "torch",
        "torch": target.torch_build,
        "channel": target.torch_channel,
        "from_base": accelerator.base_brings_torch,
        **pins("torch"),
    }
    channel = {"channel": target.torch_channel, "from_channel": from_channel(target)}
    # By name alone, an extra from a URL is found installed instead of being fetched again.
    extras = [_by_name(Requirement(each)) for each in target.pip]
    return {
        "source": source_request(target.deepspeed, lock.deepspeed if lock else None)
        | ({} if lock else local_files(SOURCE_LINKS)),
        "torch": torch | {"bundled_libraries": accelerator.bundled_libraries},
        "build-torch": torch | {"bundled_libraries": ()},
        "requirements": packages("requirements", "DeepSpeed's requirements"),
        "toolchain": packages("toolchain", "the toolchain"),
        "compile": compile_request(target),
        "extras": packages("extras", "extras") | channel,
        "deepspeed": packages("deepspeed", "DeepSpeed") | {"extras": extras},
    }


def _by_name(requirement: Requirement) -> str:
    requirement.url = None
    return str(requirement)


def tool_requirements(lock: Lock | None) -> list[str]:
    """For pip, which requires hashes as soon as it sees one."""
    return list(_requirement_lines(lock.tools, {}).values() if lock else BUILD_TOOLS)


def _requirement_lines(pins: Mapping[str, Pin], sources: Mapping[str, str]) -> dict[str, str]:
    def line(name: str, pin: Pin) -> str:
        wanted = f"{name} @ {sources[name]}" if name in sources else f"{name}=={pin.version}"
        return " ".join([wanted, *(f"--hash=sha256:{digest}" for digest in pin.sha256)])

    return {name: line(name, pin) for name, pin in pins.items()}


def _system_needs(target: Target) -> list[Header]:
    return [need for name, need in SYSTEM_LIBRARIES.items() if any(name in op.libraries for op in target.ops)]


def build_packages(target: Target) -> list[str]:
    # setup.py asks git for the commit that it records.
    git = ["git"] if target.deepspeed.git else []
    # UBI's own repositories have no ccache.
    return ["apt:ccache", *git] + [
        name for need in _system_needs(target) for name in (f"apt:{need.apt}", f"dnf:{need.dnf}")
    ]


def runtime_packages(target: Target) -> list[str]:
    for_ops = (name for need in _system_needs(target) for name in need.runtime)
    return [*target.accelerator.runtime_packages, *for_ops, *target.system]
