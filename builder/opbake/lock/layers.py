"""What each layer of an image asks for. A lock pins it, and a build installs it."""

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.guest.protocol import Request
from opbake.lock.format import Pin
from opbake.model.ops import OLDEST_DEEPSPEED
from opbake.model.target import DeepSpeed, Target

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
        "toolchain": ["wheel", *target.toolchain_requirements],
        "extras": list(target.pip),
    }
    return {layer: wanted for layer, wanted in layers.items() if wanted}


def from_channel(target: Target) -> list[str]:
    return [each for each in target.pip if canonicalize_name(Requirement(each).name) in _CHANNEL_PACKAGES]


def urls(extras: tuple[str, ...]) -> dict[str, str]:
    return {str(canonicalize_name(each.name)): each.url for each in map(Requirement, extras) if each.url}


def source_request(deepspeed: DeepSpeed, pin: Pin | None) -> Request:
    locked = {"ref": pin.commit or "", "sha256": pin.sha256} if pin else {"sha256": []}
    return vars(deepspeed) | locked | {"oldest": OLDEST_DEEPSPEED, "into": "/opt/opbake/source"}
