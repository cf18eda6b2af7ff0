"""Which index each package comes from, and which packages go with a target's torch. Locks and builds both use this.

A package that the table does not name comes from the first index that has it.
"""

import re

from packaging.requirements import Requirement
from packaging.version import Version

from opbake.guest.indexes.choosing import Indexes
from opbake.guest.protocol import VENDOR_TRITON, Routes
from opbake.host import wheelhouse
from opbake.host.settings import Settings
from opbake.model.packages import applies, name_of
from opbake.model.stack import DEFAULT_INDEX, FROM_BASE
from opbake.model.target import Target

_AMD_WHEELS = r"rocm|rocm-sdk-.*|amd-torch(vision)?-device-.*"
_NVIDIA_LIBRARY = re.compile(
    r"nvidia-(?P<library>cublas|cuda-cupti|cuda-nvrtc|cuda-runtime|cudnn|cufft|cufile|curand|cusolver|cusparse"
    r"|cusparselt|nccl|nvjitlink|nvshmem|nvtx)(-cu(?P<cuda>\d+))?"
)
# NVIDIA gives these the same file names for every CUDA, so one CUDA's wheel overwrites another's.
_SHARED_FILES = ("cudnn", "cusparselt", "nccl", "nvshmem")

# These work only with the torch from their own channel. A namesake on another index is another build, or a stranger's.
_VENDOR_ONLY = rf"torch|torchaudio|torchvision|{VENDOR_TRITON}|{_AMD_WHEELS}"
# The vendor has some releases of these, and may lack those that the public index has.
_VENDOR_TOO = (
    rf"triton|{_NVIDIA_LIBRARY.pattern}|cuda-(toolkit|bindings)|rocm-(bootstrap|profiler)"
    r"|fbgemm-gpu.*|torch(ao|codec|rec|text|tune|-tensorrt)|xformers"
)


def routes(target: Target) -> Routes:
    toolkit_index = target.accelerator.toolkit_index(target)
    if not target.base_brings_torch:
        return Routes(target.torch_channel, toolkit_index, _VENDOR_ONLY, _VENDOR_TOO)
    # torchvision and torchaudio come from the channel that this torch would. Gaudi's torch is a build for the CPU.
    usual = target.accelerator.default_torch_index(target.torch, target.toolkit, base="")
    return Routes({DEFAULT_INDEX: "", FROM_BASE: "cpu"}.get(usual, usual), toolkit_index, _VENDOR_ONLY)


def indexes_for(target: Target, settings: Settings) -> Indexes:
    """Return the machine's indexes as the target's build will see them."""
    return Indexes(settings.host_environment(), routes(target), suits=lambda file: wheelhouse.suits(file, target))


def companion_constraints(target: Target) -> tuple[str, ...]:
    """Rule out the releases that name no version of torch, and yet do not fit this one. Metadata decides the rest."""
    torch = Version(target.torch)
    return "torchvision>=0.15", f"torchaudio>=2,<{torch.major}.{torch.minor + 1}"


def foreign_requirements(target: Target) -> tuple[str, ...]:
    """List the `pip:` entries that look like part of another build of torch, as a `pip freeze` from there has them."""
    declared = {name_of(line) for project in target.local_sources for line in project.requires or ()}
    asked = [line for line in target.pip if name_of(line) not in declared and applies(Requirement(line), target.python)]
    return tuple(line for line in asked if _is_foreign(line, target))


def _is_foreign(line: str, target: Target) -> bool:
    name, toolkit = name_of(line), target.accelerator.torch_toolkit
    if re.fullmatch(f"{VENDOR_TRITON}|{_AMD_WHEELS}", name):
        return toolkit != "hip" and name != "pytorch-triton"
    nvidia = _NVIDIA_LIBRARY.fullmatch(name)
    if not nvidia:
        return False
    is_pinned = any(part.operator in ("==", "===") and "*" not in part.version for part in Requirement(line).specifier)
    if toolkit != "cuda":
        return is_pinned
    # From CUDA 13 on, most names have no suffix.
    cuda = Version(target.toolkit).major
    is_ours = int(nvidia["cuda"]) == cuda if nvidia["cuda"] else cuda >= 13
    return not is_ours and (is_pinned or nvidia["library"] in _SHARED_FILES)
