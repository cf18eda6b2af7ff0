"""What each build step is asked to do, as data. A step runs again only when its own request changes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

from opbake.guest.headers import SYSTEM_LIBRARIES, Header
from opbake.guest.protocol import (
    ExtensionRequest,
    InstallRequest,
    Request,
    ToolsRequest,
    TorchLayer,
    WheelsRequest,
)
from opbake.host.files import sha256_of
from opbake.host.wheelhouse import PACKAGE_LINKS, SOURCE_LINKS
from opbake.lock.extensions import extension_requirement
from opbake.lock.format import Lock
from opbake.lock.indexes import companion_constraints, foreign_requirements, routes
from opbake.lock.layers import (
    BUILD_TOOLS,
    layer_requirements,
    pinned_line,
    provided_names,
    source_request,
    urls,
    with_hashes,
)
from opbake.model.extensions import KNOWN_EXTENSIONS
from opbake.model.packages import LocalPackage, name_of
from opbake.model.target import Target
from opbake.pipeline.render.compile_request import compile_request
from opbake.pipeline.render.extensions import extension_build
from opbake.pipeline.render.parts import matching, package_parts, torch_parts
from opbake.pipeline.team_files import local_request

# Without them NCCL and RCCL use TCP, and do not say so. dnf's libibverbs holds the providers too.
_RDMA_PACKAGES = (
    "apt:libibverbs1",
    "apt:ibverbs-providers",
    "apt:librdmacm1t64|librdmacm1",
    "dnf:libibverbs",
    "dnf:librdmacm",
)


def step_requests(target: Target, lock: Lock | None, wheels: Mapping[str, Path]) -> dict[str, Request]:
    """Return the request of every step, by the step's name."""
    wanted = layer_requirements(target)

    def local_files(folder: str) -> tuple[str, ...]:
        return () if lock else tuple(sha256_of(path) for place, path in wheels.items() if place.startswith(folder))

    def layer(name: str, title: str, lines: Sequence[str] = ()) -> InstallRequest:
        return InstallRequest(
            title=title,
            packages=tuple(lines),
            pins=_pins(name, target, lock) if lock else None,
            constraints=() if lock else target.constraints,
            options=tuple(option for option in target.pip_options if option.startswith("--exclude-newer")),
            routes=routes(target),
            local_files=local_files(PACKAGE_LINKS),
        )

    def team_layer(name: str, title: str, lines: Sequence[str], own: Collection[str] = ()) -> InstallRequest:
        """Return a layer of the team's packages. `own` names those that it builds itself."""
        hashed = [with_hashes(line, target.hashes.get(name_of(line), ())) for line in lines]
        provided = tuple(package for package in provided_names(target) if package not in own)
        constraints = () if lock else (*target.constraints, *companion_constraints(target))
        request = layer(name, title, hashed)
        exact = tuple(name for name, pin in target.pinned.items() if pin.is_wanted and target.base_brings_torch)
        return replace(request, constraints=constraints, options=target.pip_options, provided=provided, exact=exact)

    source = source_request(target.deepspeed, lock.deepspeed if lock else None)
    requests: dict[str, Request] = {
        "tools": ToolsRequest(tuple(_tool_requirements(lock))),
        "source": replace(source, local_files=local_files(SOURCE_LINKS)),
        "build-torch": InstallRequest("torch", torch=TorchLayer(target.torch_build, borrow=True)),
        "requirements": layer("requirements", "DeepSpeed's requirements", wanted["requirements"]),
        "toolchain": layer("toolchain", "the toolchain", wanted["toolchain"]),
        "compile": compile_request(target),
        "deepspeed": replace(layer("deepspeed", "DeepSpeed"), installs_deepspeed=True),
        **_split_torch(replace(layer("torch", "torch"), constraints=()), target),
    }
    if target.pip or (lock and lock.layer("extras")):
        extras = team_layer("extras", "packages", target.pip)
        foreign = () if lock else foreign_requirements(target)
        requests["extras"] = replace(_wheels_request(extras, target, ()), foreign=foreign)
        if lock:
            requests |= _split_extras(extras, target, lock)
    for extension in target.extensions:
        install = team_layer("none", extension.name, [extension_requirement(extension, target)], [extension.name])
        build = _wheels_request(install, target, [extension.local] if extension.local else [])
        requests[f"extension-{extension.name}"] = ExtensionRequest(
            **vars(build), extension=extension_build(extension, target, lock)
        )
    if projects := target.local_packages:
        lines, names = [project.requirement for project in projects], [project.name for project in projects]
        requests["local"] = _wheels_request(team_layer("none", "local packages", lines, names), target, projects)
    return requests


def _pins(layer: str, target: Target, lock: Lock) -> dict[str, str]:
    sources, provided = urls(target), provided_names(target)
    pinned = lock.layer(layer).items()
    return {name: pinned_line(name, pin, sources.get(name)) for name, pin in pinned if name not in provided}


def _wheels_request(install: InstallRequest, target: Target, local: Iterable[LocalPackage]) -> WheelsRequest:
    return WheelsRequest(
        **vars(install),
        march=f"-march={target.cpu_baseline.march}",
        known_extensions=tuple(name for name, known in KNOWN_EXTENSIONS.items() if not known.repository),
        local=tuple(local_request(package, target) for package in local),
        build_constraints=target.build_constraints,
    )


def _split_torch(whole: InstallRequest, target: Target) -> dict[str, InstallRequest]:
    """Return a request for each layer below torch's own, and then one for torch."""
    torch = TorchLayer(target.torch_build, target.base_brings_torch, target.accelerator.bundled_libraries)
    requests, rest = {}, copy(whole.pins)
    for part, pattern in torch_parts(target).items():
        if rest is None:
            requests[f"torch-{part}"] = replace(whole, title=part, torch=replace(torch, part=pattern))
        elif names := matching(pattern, rest):
            pins = {name: rest.pop(name) for name in names}
            requests[f"torch-{part}"] = replace(whole, title=part, torch=replace(torch, version=""), pins=pins)
    return requests | {"torch": replace(whole, torch=torch, pins=rest)}


def _split_extras(whole: InstallRequest, target: Target, lock: Lock) -> dict[str, InstallRequest]:
    # On a base that brings torch, the earlier layers may have kept a version that these packages cannot use.
    earlier = {} if target.base_brings_torch else lock.layer("torch") | lock.layer("requirements")
    pins = whole.pins or {}
    parts = package_parts(pins.keys() - earlier.keys(), set(map(name_of, target.pip)))
    return {
        f"extras-{part}": replace(
            whole,
            title=names[0] if len(names) == 1 else f"{len(names)} packages",
            is_part=True,
            packages=whole.packages if target.base_brings_torch else (),
            pins={name: pins[name] for name in names},
        )
        for part, names in parts.items()
    }


def _tool_requirements(lock: Lock | None) -> list[str]:
    """List the build tools for pip, which requires hashes as soon as it sees one."""
    return [pinned_line(name, pin) for name, pin in lock.tools.items()] if lock else list(BUILD_TOOLS)


def _system_needs(target: Target) -> list[Header]:
    return [need for name, need in SYSTEM_LIBRARIES.items() if any(name in op.libraries for op in target.ops)]


def build_packages(target: Target) -> list[str]:
    has_git_url = any(url.startswith("git") for url in urls(target).values())
    needs_git = target.deepspeed.git or has_git_url or any(package.asks_git for package in target.local_sources)
    git = ["git"] if needs_git else []
    # UBI's own repositories have no ccache.
    return ["apt:ccache", *git] + [
        name for need in _system_needs(target) for name in (f"apt:{need.apt}", f"dnf:{need.dnf}")
    ]


def runtime_packages(target: Target) -> list[str]:
    for_ops = (name for need in _system_needs(target) for name in need.runtime)
    for_rdma = _RDMA_PACKAGES if target.rdma else ()
    return [*target.accelerator.runtime_packages(target), *for_rdma, *for_ops, *target.system]
