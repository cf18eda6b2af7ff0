"""What each build step is asked to do, as data. A step runs again only when its own request changes."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.guest.needs import SYSTEM_LIBRARIES, Need
from opbake.guest.steps import Request
from opbake.ops import OLDEST_DEEPSPEED
from opbake.target import DEFAULT_INDEX, Target
from opbake.text import major_minor

BUILD_TOOLS = ("uv>=0.13,<0.14", "unearth>=0.17,<0.20")

# Installed ahead of DeepSpeed, so that a new release finds them there. Older ones import setuptools undeclared.
_DEEPSPEED_REQUIRES = "einops hjson msgpack ninja numpy packaging psutil py-cpuinfo pydantic>=2 setuptools tqdm"
# These hold compiled code that works only with the torch from their own channel.
_CHANNEL_PACKAGES = ("torchaudio", "torchvision")


def step_requests(target: Target) -> dict[str, Request]:
    accelerator = target.accelerator
    channel = "" if target.torch_index == DEFAULT_INDEX else target.torch_index
    torch = {
        "layer": "torch",
        "torch": target.torch_build,
        "channel": channel,
        "from_base": accelerator.base_brings_torch,
    }
    from_channel = [each for each in target.pip if canonicalize_name(Requirement(each).name) in _CHANNEL_PACKAGES]
    return {
        "source": vars(target.deepspeed) | {"oldest": OLDEST_DEEPSPEED},
        "torch": torch | {"bundled_libraries": accelerator.bundled_libraries},
        "build-torch": torch | {"bundled_libraries": ()},
        "requirements": {
            "layer": "DeepSpeed's requirements",
            "packages": [*_DEEPSPEED_REQUIRES.split(), *accelerator.deepspeed_requires],
        },
        "toolchain": {"layer": "the toolchain", "packages": ["wheel", *accelerator.toolchain_wheels(target)]},
        "compile": _compile_request(target),
        "extras": {"layer": "extras", "packages": target.pip, "channel": channel, "from_channel": from_channel},
        "deepspeed": {"layer": "DeepSpeed", "extras": target.pip},
    }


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
