from __future__ import annotations

import os
from typing import Any, Sequence

from ..headers import Header
from .base import Toolkit


def wavefront_size(arch: str) -> int:
    return 64 if arch.startswith("gfx9") else 32


class Rocm(Toolkit):
    title = "ROCm"
    compiler_name = "hipcc"
    compiler_package = "hipcc"
    home_variables = ("ROCM_HOME", "ROCM_PATH")
    usual_homes = ("/opt/rocm*", "/opt/rocm*/core*", "/usr/local/rocm*")
    wheel_homes = ("_rocm_sdk_devel", "_rocm_sdk_core")
    version_pattern = r"HIP version: (\d+\.\d+)"

    def needs(self, libraries: set[str]) -> list[Header]:
        def part(header: str, package: str, library: str = "") -> Header:
            return Header(header, f"{package}-dev", f"{package}-devel", library)

        return [
            part("hip/hip_runtime.h", "hip", "amdhip64"),
            part("hipblas/hipblas.h", "hipblas"),
            part("hipblaslt/hipblaslt.h", "hipblaslt"),
            part("hipsparse/hipsparse.h", "hipsparse"),
            part("hipsolver/hipsolver.h", "hipsolver"),
            part("thrust/complex.h", "rocthrust"),
        ]

    def empty_kernel(self) -> str:
        return "#include <hip/hip_runtime.h>\n" + super().empty_kernel()

    def arch_flags(self, archs: Sequence[str]) -> list[str]:
        return [f"--offload-arch={arch}" for arch in archs]

    def set_archs(self, builders: Any, archs: Sequence[str]) -> None:
        os.environ["PYTORCH_ROCM_ARCH"] = ";".join(archs)
        # Before 0.20.3 both answers come from rocminfo: this machine's card, or 32 lanes if it has none.
        size = str(min(map(wavefront_size, archs)))
        for builder in (builders.OpBuilder, builders.CUDAOpBuilder):
            builder.get_rocm_wavefront_size = staticmethod(lambda: size)
            builder.get_rocm_gpu_arch = staticmethod(lambda: "")
