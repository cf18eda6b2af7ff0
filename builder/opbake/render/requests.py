"""What each build step is asked to do, as data. A step runs again only when its own request changes."""

from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.guest.needs import SYSTEM_LIBRARIES, Need
from opbake.guest.steps import Request
from opbake.locks.model import Lock, Pin
from opbake.ops import OLDEST_DEEPSPEED
from opbake.target import DeepSpeed, Target
from opbake.text import major_minor

BUILD_TOOLS = ("uv>=0.13,<0.14", "unearth>=0.17,<0.20")

# Installed ahead of DeepSpeed, so that a new release finds them there. Older ones import setuptools undeclared.
_DEEPSPEED_REQUIRES = "einops hjson msgpack ninja numpy packaging psutil py-cpuinfo pydantic>=2 setuptools tqdm"
# These hold compiled code that works only with the torch from their own channel.
_CHANNEL_PACKAGES = ("torchaudio", "torchvision")


def layer_requirements(target: Target) -> dict[str, list[str]]:
    """What each layer of Python packages asks for, up to DeepSpeed's own."""
    accelerator = target.accelerator
    layers = {
        "torch": [] if accelerator.base_brings_torch else [f"torch=={target.torch_build}"],
        "requirements": [*_DEEPSPEED_REQUIRES.split(), *accelerator.deepspeed_requires],
        "toolchain": ["wheel", *accelerator.toolchain_wheels(target)],
        "extras": list(target.pip),
    }
    return {layer: wanted for layer, wanted in layers.items() if wanted}


def from_channel(target: Target) -> list[str]:
    return [each for each in target.pip if canonicalize_name(Requirement(each).name) in _CHANNEL_PACKAGES]


def step_requests(target: Target, lock: Lock | None = None) -> dict[str, Request]:
    accelerator, wanted = target.accelerator, layer_requirements(target)

    def pins(layer: str) -> Request:
        return {"pins": _requirement_lines(lock.layer(layer), urls(target.pip))} if lock else {}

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
        "source": source_request(target.deepspeed, lock.deepspeed if lock else None),
        "torch": torch | {"bundled_libraries": accelerator.bundled_libraries},
        "build-torch": torch | {"bundled_libraries": ()},
        "requirements": packages("requirements", "DeepSpeed's requirements"),
        "toolchain": packages("toolchain", "the toolchain"),
        "compile": _compile_request(target),
        "extras": packages("extras", "extras") | channel,
        "deepspeed": packages("deepspeed", "DeepSpeed") | {"extras": extras},
    }


def _by_name(requirement: Requirement) -> str:
    requirement.url = None
    return str(requirement)


def source_request(deepspeed: DeepSpeed, pin: Pin | None) -> Request:
    locked = {"ref": pin.commit or "", "sha256": pin.sha256} if pin else {"sha256": []}
    return vars(deepspeed) | locked | {"oldest": OLDEST_DEEPSPEED, "into": "/opt/opbake/source"}


def tool_requirements(lock: Lock | None) -> list[str]:
    """For pip, which requires hashes as soon as it sees one."""
    return list(_requirement_lines(lock.tools, {}).values() if lock else BUILD_TOOLS)


def urls(extras: tuple[str, ...]) -> dict[str, str]:
    return {str(canonicalize_name(each.name)): each.url for each in map(Requirement, extras) if each.url}


def _requirement_lines(pins: Mapping[str, Pin], sources: Mapping[str, str]) -> dict[str, str]:
    def line(name: str, pin: Pin) -> str:
        wanted = f"{name} @ {sources[name]}" if name in sources else f"{name}=={pin.version}"
        return " ".join([wanted, *(f"--hash=sha256:{digest}" for digest in pin.sha256)])

    return {name: line(name, pin) for name, pin in pins.items()}


def _compile_request(target: Target) -> Request:
    return {
        "accelerator": target.accelerator.deepspeed_name,
        "ops": [
            {"name": op.name, "variable": op.variable, "libraries": op.libraries, "unity": op.unity}
            for op in target.compiled_ops
        ],
        "toolkit": target.accelerator.torch_toolkit,
        "toolkit_version": major_minor(target.toolkit),
        "archs": target.archs,
        "march": f"-march={target.cpu_baseline.name}",
        "simd": f"-D{target.cpu_baseline.simd_macro}",
    }


def _system_needs(target: Target) -> list[Need]:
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
