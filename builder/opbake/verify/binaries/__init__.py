"""Reading compiled libraries: their device code, and the CPU instructions that they use."""

from opbake.verify.binaries.fatbin import cuda_targets
from opbake.verify.binaries.offload_bundle import gfx_targets

DEVICE_CODE_READERS = {"cuda": cuda_targets, "hip": gfx_targets}
"""By `Accelerator.torch_toolkit`. Each gives the archs that each source file in a library was compiled for."""
