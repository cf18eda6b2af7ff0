"""Build the wheel of the extension in the working folder, with all cores. `make test-device` runs this."""

import os
import runpy
import sys
from typing import Any

from torch.utils import cpp_extension

BYTES_PER_JOB = 5 << 30


def leave_archs_and_standard_to_torch(*arguments: Any, extra_compile_args: dict[str, list[str]], **options: Any) -> Any:
    """Describe an extension without its own archs and C++ standard. torch then adds the card's, and its own."""
    flags = {
        compiler: [flag for flag in own if not flag.startswith(("-gencode", "arch=", "-std="))]
        for compiler, own in extra_compile_args.items()
    }
    return cuda_extension(*arguments, extra_compile_args=flags, **options)


cuda_extension, cpp_extension.CUDAExtension = cpp_extension.CUDAExtension, leave_archs_and_standard_to_torch
memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
os.environ.setdefault("MAX_JOBS", str(max(1, min(len(os.sched_getaffinity(0)), memory // BYTES_PER_JOB))))
os.environ.update(FLASH_ATTENTION_FORCE_BUILD="TRUE", CAUSAL_CONV1D_FORCE_BUILD="TRUE", NVCC_THREADS="1")
sys.argv = ["setup.py", "bdist_wheel"]
runpy.run_path("setup.py", run_name="__main__")
