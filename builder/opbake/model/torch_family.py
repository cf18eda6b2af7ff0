"""The packages that go with one build of torch. The patterns match whole names."""

import re

from packaging.requirements import Requirement
from packaging.version import Version

from opbake.guest.protocol import VENDOR_TRITON
from opbake.model.packages import exact_version, name_of
from opbake.model.target import Target

_AMD_WHEELS = r"rocm|rocm-sdk-.*|amd-torch(vision)?-device-.*"
_NVIDIA_LIBRARY = re.compile(
    r"nvidia-(?P<library>cublas|cuda-cupti|cuda-nvrtc|cuda-runtime|cudnn|cufft|cufile|curand|cusolver|cusparse"
    r"|cusparselt|nccl|nvjitlink|nvshmem|nvtx)(-cu(?P<cuda>\d+))?"
)
# NVIDIA gives these the same file names for every CUDA, so one CUDA's wheel overwrites another's.
_SHARED_FILES = ("cudnn", "cusparselt", "nccl", "nvshmem")
_LIBRARIES = re.compile(
    rf"triton|{VENDOR_TRITON}|{_AMD_WHEELS}|{_NVIDIA_LIBRARY.pattern}|nvidia-cuda-cccl|cuda-(toolkit|bindings|pathfinder)"
)

# These work only with the torch from their own channel. A namesake on another index is another build, or a stranger's.
VENDOR_ONLY = rf"torch|torchaudio|torchvision|{VENDOR_TRITON}|{_AMD_WHEELS}"
# The vendor has some releases of these, and may lack those that the public index has.
VENDOR_TOO = (
    rf"triton|{_NVIDIA_LIBRARY.pattern}|cuda-(toolkit|bindings)|rocm-(bootstrap|profiler)"
    r"|fbgemm-gpu.*|torch(ao|codec|rec|text|tune|-tensorrt)|xformers"
)


def is_torch_library(name: str) -> bool:
    """Tell whether some build of torch brings this package for its accelerator."""
    return bool(_LIBRARIES.fullmatch(name))


def is_part_of_torch(name: str) -> bool:
    """Tell whether the matrix's torch decides this package's version."""
    return bool(is_torch_library(name) or re.fullmatch(VENDOR_ONLY, name))


def is_chosen_by_matrix(name: str) -> bool:
    """Tell whether the matrix wins over a team's lock file for this package."""
    return name == "deepspeed" or is_part_of_torch(name)


def differs_by_channel(name: str) -> bool:
    """Tell whether one release of this package has other files on each of torch's channels."""
    return bool(re.fullmatch(f"{VENDOR_ONLY}|{VENDOR_TOO}", name))


def is_foreign(line: str, target: Target) -> bool:
    """Tell whether a requirement looks like part of another build of torch than the target's."""
    name, toolkit = name_of(line), target.accelerator.torch_toolkit
    if re.fullmatch(f"{VENDOR_TRITON}|{_AMD_WHEELS}", name):
        return toolkit != "hip" and name != "pytorch-triton"
    nvidia = _NVIDIA_LIBRARY.fullmatch(name)
    if not nvidia:
        return False
    is_pinned = bool(exact_version(Requirement(line)))
    if toolkit != "cuda":
        return is_pinned
    # From CUDA 13 on, most names have no suffix.
    cuda = Version(target.toolkit).major
    is_ours = int(nvidia["cuda"]) == cuda if nvidia["cuda"] else cuda >= 13
    return not is_ours and (is_pinned or nvidia["library"] in _SHARED_FILES)
