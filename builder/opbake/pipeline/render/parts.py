"""Splitting a set of packages into layers, so that a change to one leaves the others' bytes alone."""

import re
import zlib
from collections.abc import Collection, Iterable, Sequence

from opbake.guest.steps.spread import SHARES
from opbake.model.target import Target
from opbake.pipeline.render.step_kinds import copy, copy_from, copy_installer, guest
from opbake.pipeline.stages.plan import Stage

# Each stays under 2 GB, so that pulls run in parallel and lose little when they are cut off.
_NVIDIA_PARTS = {
    "cudnn": r"nvidia-(cudnn|cublas).*",
    "cuda-math": r"nvidia-(cusparse|cusolver|cufft|curand).*",
    "cuda-runtime": r"nvidia-.*",
}
_TRITON_PART = {"triton": r"(pytorch-)?triton.*"}
# One of AMD's wheels may hold many times that, so those wheels are left over and then split by their files.
# Copying files cannot remove any, so this part has all that may replace a package, such as setuptools.
_BESIDE_AMD_PART = {"dependencies": r"(?!torch$|rocm-sdk-|amd-torch).*"}
_TORCH_PARTS = {"cuda": _NVIDIA_PARTS | _TRITON_PART, "hip": _TRITON_PART | _BESIDE_AMD_PART}

# Every layer costs a few seconds to build, and engines allow about 125.
_MOST_OWN_LAYERS = 6
_SHARED_LAYERS = 4


def torch_parts(target: Target) -> dict[str, str]:
    """Return a pattern for each layer below torch's own. A package goes to the first layer that matches."""
    if target.base_brings_torch:
        return {}
    parts, taken = {}, ""
    for name, pattern in _TORCH_PARTS.get(target.accelerator.torch_toolkit, {}).items():
        parts[name] = taken + pattern
        taken += f"(?!{pattern})"
    return parts


def torch_stages(target: Target, parts: Sequence[str]) -> list[Stage]:
    """List the stages that install the requests named in `parts`, and then torch."""
    stages = []
    parent, first_steps = "python", copy_installer("tools")
    for name in parts:
        stages.append(Stage(name, parent, (*first_steps, guest("install", name))))
        parent, first_steps = name, []
    if target.base_brings_torch or target.accelerator.torch_toolkit != "hip":
        return [*stages, Stage("torch", parent, (*first_steps, guest("install", "torch")))]
    install = (*first_steps, copy("guest/steps", "spread.py"), guest("spread", "torch"))
    shares = [copy_from("torch-files", f"shares/{number}", ".") for number in range(SHARES)]
    return [
        *stages,
        Stage("torch-files", parent, install, is_shared=False),
        # A build base copies torch.json from this stage.
        Stage("torch", parent, (*first_steps, *shares, copy("steps", "torch.json"))),
    ]


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name)]


def package_parts(names: Iterable[str], direct: Collection[str]) -> dict[str, list[str]]:
    """Give each package a layer by its name, so that it stays there when others come and go.

    Those that the matrix names get a layer each, if they are few.
    """
    own = set(direct) if len(direct) <= _MOST_OWN_LAYERS else set()
    shared = _SHARED_LAYERS if own else _SHARED_LAYERS + _MOST_OWN_LAYERS
    parts: dict[str, list[str]] = {}
    for name in sorted(names):
        part = f"package-{name}" if name in own else f"group-{zlib.crc32(name.encode()) % shared}"
        parts.setdefault(part, []).append(name)
    return dict(sorted(parts.items()))
