"""What each layer of an image asks for. A lock pins it, and a build installs it."""

from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from opbake.guest.protocol import SourceRequest
from opbake.lock.format import Pin
from opbake.model.ops import OLDEST_DEEPSPEED
from opbake.model.target import DeepSpeed, Target

BUILD_TOOLS = ("uv>=0.13,<0.14", "unearth>=0.17,<0.20")

# Installed ahead of DeepSpeed, so that a new release finds them there. Older ones import setuptools undeclared.
_DEEPSPEED_REQUIRES = "einops hjson msgpack ninja numpy packaging psutil py-cpuinfo pydantic>=2 setuptools tqdm"
PER_PACKAGE_OPTIONS = ("--no-binary", "--only-binary")


def layer_requirements(target: Target) -> dict[str, list[str]]:
    """Return what each layer of Python packages asks for, up to DeepSpeed's own."""
    accelerator = target.accelerator
    layers = {
        "torch": [] if target.base_brings_torch else [f"torch=={target.torch_build}"],
        "requirements": [*_DEEPSPEED_REQUIRES.split(), *accelerator.deepspeed_requires],
        "toolchain": ["wheel", *target.toolchain_requirements],
        "extras": list(target.pip),
    }
    return {layer: wanted for layer, wanted in layers.items() if wanted}


def urls(target: Target) -> dict[str, str]:
    named = map(Requirement, (*target.pip, *(extension.requirement for extension in target.extensions)))
    return {str(canonicalize_name(package.name)): package.url for package in named if package.url}


def provided_names(target: Target) -> list[str]:
    """List the packages that are built from the team's own choice of source, and never come from an index."""
    return [package.name for package in target.extensions] + [package.name for package in target.local_packages]


def with_hashes(requirement: str, hashes: Iterable[str]) -> str:
    return " ".join([requirement, *(f"--hash=sha256:{digest}" for digest in hashes)])


def pinned_line(name: str, pin: Pin, url: str | None = None) -> str:
    return with_hashes(f"{name} @ {url}" if url else f"{name}=={pin.version}", pin.sha256)


def source_request(deepspeed: DeepSpeed, pin: Pin | None) -> SourceRequest:
    return SourceRequest(
        version=deepspeed.version,
        git=deepspeed.git,
        ref=(pin.commit or "") if pin else deepspeed.ref,
        sha256=tuple(pin.sha256) if pin else (),
        oldest=OLDEST_DEEPSPEED,
        into="/opt/opbake/source",
    )
