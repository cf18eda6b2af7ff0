"""Which stages a target's image has, and what each does. Layers go from what changes least to what changes most."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace

from opbake.lock.format import Lock
from opbake.model.target import Target
from opbake.pipeline.render.extensions import wheel_origin
from opbake.pipeline.render.parts import torch_stages
from opbake.pipeline.render.requests import build_packages, runtime_packages
from opbake.pipeline.render.step_kinds import (
    ROOT,
    copy,
    copy_folder,
    copy_from,
    copy_guest,
    copy_installer,
    guest,
    install_built,
    system,
)
from opbake.pipeline.stages.plan import Mount, Stage, Step
from opbake.pipeline.team_files import LOCAL_PACKAGES, STEPS_CONTEXT

_BORROWED_TORCH = Mount("torch", "/", f"{ROOT}/runtime")


def lay_out(
    target: Target, lock: Lock | None, bases: Mapping[str, str], requests: Collection[str], refreshed: str
) -> list[Stage]:
    """List the stages in order. `requests` has the names of the guest's requests."""
    return [
        *_python_and_tools(target, bases[target.base], "python", "tools"),
        *_torch_and_requirements(target, requests),
        _source(target),
        *_toolchain(target, bases),
        *_compiling(target, lock, requests),
        *_image(target, requests, refreshed),
    ]


def _python_and_tools(target: Target, base: str, python: str, tools: str) -> list[Stage]:
    python_steps = (Step("as-root"), copy("guest/steps", "step.sh", "system.sh"), system("python", target.python))
    tools_steps = (*copy_guest("tools"), Step("tools", files=("steps/tools.json",)))
    return [
        Stage(python, base, python_steps, has_fixed_times=False),
        Stage(tools, python, tools_steps, has_fixed_times=False),
    ]


def _torch_and_requirements(target: Target, requests: Collection[str]) -> list[Stage]:
    stages = torch_stages(target, _parts_of("torch", requests))
    if target.compiler:
        stages.append(Stage("compiler", "torch", (system("runtime-compiler"),), has_fixed_times=False))
    stages.append(Stage("requirements", stages[-1].name, (guest("install", "requirements"),)))
    return stages


def _source(target: Target) -> Stage:
    git = [system("install", "git")] if target.deepspeed.git else []
    steps = (*git, *copy_guest("fetch"), Step("fetch", files=("steps/source.json",)))
    return Stage("source", "tools", steps, is_shared=False)


def _toolchain(target: Target, bases: Mapping[str, str]) -> list[Stage]:
    tools = _tools_for_compiling(target)
    compilers = [system("compiler", *build_packages(target)), guest("install", "toolchain", tools)]
    if target.build_system:
        compilers.append(system("install", *target.build_system))
    if not target.build_base:
        return [Stage("toolchain", "requirements", (*compilers, copy_folder("guest")), has_fixed_times=False)]
    # A build base gets its packages while torch is being installed, and then compiles against the image's torch.
    packages = (*copy_installer(tools), guest("install", "requirements", tools), *compilers)
    borrow = guest("install", "build-torch", tools, mounts=[_BORROWED_TORCH])
    toolchain = (copy_from("torch", "steps/torch.json"), borrow, copy_folder("guest"))
    return [
        *_python_and_tools(target, bases[target.build_base], "build-python", tools),
        Stage("build-packages", "build-python", packages, has_fixed_times=False),
        Stage("toolchain", "build-packages", toolchain, has_fixed_times=False),
    ]


def _compiling(target: Target, lock: Lock | None, requests: Collection[str]) -> list[Stage]:
    """List the stages that build wheels. Only those wheels reach the image."""
    mounts = [_BORROWED_TORCH] if target.build_base else []

    def stage(name: str, module: str, *first: Step) -> Stage:
        build = guest(module, name, _tools_for_compiling(target), mounts)
        return Stage(name, "toolchain", (*first, replace(build, kind="compile")), is_shared=False)

    stages = [
        stage("compile", "compile", Step("label", ("opbake.stage=compile",)), copy_from("source", "source")),
        Stage("wheel", "scratch", (copy_from("compile", "wheel"),)),
    ]
    if "extras" in requests:
        stages.append(stage("extras", "wheels"))
    for extension in target.extensions:
        sources = [copy_folder(f"{LOCAL_PACKAGES}/{extension.name}")] if extension.local else []
        compiling = stage(f"extension-{extension.name}", "extension", *sources)
        copies = (copy_from(compiling.name, "built"), copy_from(compiling.name, "built.txt"))
        origin = wheel_origin(extension, target, lock) if lock else None
        stages += [compiling, Stage(f"wheel-{extension.name}", "scratch", copies, origin=origin)]
    if target.local_packages:
        sources = [copy_folder(f"{LOCAL_PACKAGES}/{package.name}") for package in target.local_packages]
        stages.append(stage("local", "wheels", *sources))
    return stages


def _image(target: Target, requests: Collection[str], refreshed: str) -> list[Stage]:
    """List the stages of the image itself that follow `requirements`."""
    vendor_folders = json.dumps(dict(target.accelerator.cache_folders))
    account = Step("account", (target.accelerator.deepspeed_name, vendor_folders))
    setup = [copy("guest", "opbake_user.py"), copy("guest/steps", "users.sh"), account]
    if packages := runtime_packages(target):
        setup.append(system("install", *packages))
    setup.append(Step("runtime", files=("guest/steps/*.sh",)))
    stages = [Stage("system", "requirements", tuple(setup), has_fixed_times=False)]

    installs = install_built("extras", _parts_of("extras", requests)) if "extras" in requests else []
    for extension in target.extensions:
        installs += install_built(f"wheel-{extension.name}", [f"extension-{extension.name}"])
    if installs:
        stages.append(Stage("runtime", "system", tuple(installs)))
    if refreshed:
        # The time is there to make this step run again.
        upgrade = (system("upgrade", refreshed),)
        stages.append(Stage("updated", stages[-1].name, upgrade, is_shared=False, has_fixed_times=False))

    # DeepSpeed and the team's code come last, so that a change to them leaves the large layers alone.
    own = [copy_from("wheel", "wheel"), guest("install", "deepspeed")]
    if target.local_packages:
        own += install_built("local")
    stages.append(Stage("packages", stages[-1].name, tuple(own), is_shared=False))
    final = (Step("final", files=(STEPS_CONTEXT,)),)
    return [*stages, Stage("final", "packages", final, is_shared=False, has_fixed_times=False)]


def _parts_of(layer: str, requests: Collection[str]) -> list[str]:
    return [name for name in requests if name.startswith(f"{layer}-")]


def _tools_for_compiling(target: Target) -> str:
    return "build-tools" if target.build_base else "tools"
