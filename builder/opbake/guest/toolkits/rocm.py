from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Sequence

from ..headers import Header
from .toolkit import Toolkit


def wavefront_size(arch: str) -> int:
    return 64 if arch.startswith("gfx9") else 32


class Rocm(Toolkit):
    title = "ROCm"
    compiler_name = "hipcc"
    compiler_package = "hipcc"
    home_variables = ("ROCM_HOME", "ROCM_PATH")
    usual_homes = ("/opt/rocm*", "/opt/rocm*/core*", "/usr/local/rocm*")
    wheel_homes = ("_rocm_sdk_devel*", "_rocm_sdk_core*")
    version_pattern = r"HIP version: (\d+\.\d+)"

    @classmethod
    def _is_compiler(cls, path: Path) -> bool:
        """Pass over the launcher that AMD's wheels install. It has no headers beside it, and may unpack files."""
        if not super()._is_compiler(path):
            return False
        with path.open("rb") as file:
            return b"rocm_sdk_core._cli" not in file.read(4096)

    @property
    def _has_devel_wheel(self) -> bool:
        return self.home.name.startswith("_rocm_sdk_") and (self.home.parent / "rocm_sdk_devel").is_dir()

    @property
    def _devel_home(self) -> Path:
        return self.home.with_name(self.home.name.replace("_core", "_devel"))

    @property
    def is_packed(self) -> bool:
        # A wheel cannot hold links, so `rocm[devel]` holds a tar file or a list of them. The compiler is such a link.
        return self._has_devel_wheel and not (self._devel_home / "bin" / self.compiler_name).exists()

    def completed(self, workspace: Path) -> Toolkit:
        if self.is_packed:
            subprocess.run([sys.executable, "-m", "rocm_sdk", "init"], check=True)
        return Rocm(self._devel_home, self.version) if self._has_devel_wheel else self

    def exports(self) -> dict[str, str]:
        # As in AMD's own build of torch. In the wheels' layout, Clang looks for the bitcode in the wrong folder.
        bitcode = self.home / "lib/llvm/amdgcn/bitcode"
        layout = {"ROCM_PATH": str(self.home), "HIP_DEVICE_LIB_PATH": str(bitcode)} if bitcode.is_dir() else {}
        return {**super().exports(), **layout}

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
            *(part(f"{name}/{name}.h", name) for name in ("hiprand", "rocblas", "rccl") if name in libraries),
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
