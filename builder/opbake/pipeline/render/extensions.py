"""How an extension is compiled, and what its wheel depends on."""

import re
from dataclasses import replace

from opbake.guest.protocol import ExtensionBuild
from opbake.lock.extensions import extension_requirement
from opbake.lock.format import Lock
from opbake.lock.layers import pinned_line, urls, with_hashes
from opbake.model.extensions import known_about
from opbake.model.packages import Extension
from opbake.model.target import Target
from opbake.pipeline.render.compile_request import compile_request
from opbake.pipeline.stages.plan import Origin
from opbake.pipeline.team_files import LOCAL_PACKAGES, local_request

# Of opbake's own code, these decide what the compilers are given.
_COMPILING_CODE = ("guest/steps/narrow.py", "guest/steps/shim.py")
_TOOLKIT_PACKAGE = re.compile(r"(nvidia|cuda|rocm|amd)\b")


def extension_build(extension: Extension, target: Target, lock: Lock | None) -> ExtensionBuild:
    known, accelerator = known_about(extension.name), target.accelerator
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
    return ExtensionBuild(
        name=extension.name,
        source=source,
        compile=compile_request(replace(target, ops=())),
        variables=usual | variables | dict(extension.env),
        replace_archs=known.hard_coded_archs,
        gigabytes_per_job=known.gigabytes_per_job,
    )


def wheel_origin(extension: Extension, target: Target, lock: Lock) -> Origin:
    """Name the source, torch, the toolkit, Python, the archs and the settings, and leave out every other pin."""
    toolkit = {name: pin.version for name, pin in lock.layer("toolchain").items() if _TOOLKIT_PACKAGE.match(name)}
    # A base's new digest brings security updates, which change no wheel. It matters if the base brings torch.
    torch = [lock.pinned(target.base)] if target.base_brings_torch else lock.packages["torch"].sha256
    settings = [
        # How many compilers run at once changes no wheel.
        replace(extension_build(extension, target, lock), gigabytes_per_job=0),
        local_request(extension.local, target) if extension.local else None,
        (target.torch_build, torch),
        (target.toolkit, toolkit),
        (target.python, target.bases, target.build_system, target.build_constraints),
    ]
    source = (f"{LOCAL_PACKAGES}/{extension.name}",) if extension.local else ()
    return Origin(repr(settings), (*_COMPILING_CODE, *source))
