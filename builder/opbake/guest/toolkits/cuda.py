from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Sequence

from ..headers import Header, host_compiler, missing_headers
from .toolkit import Toolkit

# NVIDIA names arm64 servers after their standard, SBSA.
_CONDA_TARGET = f"targets/{os.uname().machine.replace('aarch64', 'sbsa')}-linux"
_PROFILER = Header("cuda_profiler_api.h", "cuda-profiler-api", "cuda-profiler-api")


def _installed(folder: str) -> list[Path]:
    return [Path(entry, folder) for entry in sys.path if Path(entry, folder).is_dir()]


def _link_all(folder: Path, links: dict[str, Path]) -> None:
    folder.mkdir(parents=True)
    for name, path in links.items():
        (folder / name).symlink_to(path)


class Cuda(Toolkit):
    title = "CUDA"
    compiler_name = "nvcc"
    compiler_package = "cuda-nvcc"
    home_variables = ("CUDA_HOME", "CUDA_PATH")
    usual_homes = (
        "/usr/local/cuda*",
        "/usr/lib/nvidia-cuda-toolkit",
        "/usr/lib/cuda",
        "/opt/cuda*",
        "/opt/nvidia/hpc_sdk/*/*/cuda/*",
    )
    wheel_homes = ("nvidia/cu[0-9]*",)
    version_pattern = r"release (\d+\.\d+)"

    def needs(self, libraries: set[str]) -> list[Header]:
        release = self.version.replace(".", "-")

        def part(header: str, package: str, library: str = "") -> Header:
            return Header(header, f"{package}-dev-{release}", f"{package}-devel-{release}", library)

        return [
            part("cuda_runtime_api.h", "cuda-cudart", "cudart"),
            part("cusparse.h", "libcusparse"),
            part("cublas_v2.h", "libcublas"),
            part("cusolverDn.h", "libcusolver"),
            part("curand_kernel.h", "libcurand", "curand"),
            Header("thrust/complex.h", f"cuda-cccl-{release}", f"cuda-cccl-{release}"),
            *([part("cufile.h", "libcufile", "cufile")] if "cufile" in libraries else []),
        ]

    def _existing(self, *folders: str) -> list[Path]:
        return [self.home / folder for folder in folders if (self.home / folder).is_dir()]

    def include_folders(self) -> list[Path]:
        return self._existing(f"{_CONDA_TARGET}/include", f"{_CONDA_TARGET}/include/cccl") or self._existing(
            "include", "include/cccl"
        )

    def library_folders(self) -> list[Path]:
        return self._existing(f"{_CONDA_TARGET}/lib", "lib64", "lib")[:1]

    def exports(self) -> dict[str, str]:
        exports = super().exports()
        if (self.home / _CONDA_TARGET).is_dir() and not (self.home / "include/cuda_runtime_api.h").exists():
            exports["CPATH"] = os.pathsep.join(map(str, self.include_folders()))
            exports["LIBRARY_PATH"] = os.pathsep.join(map(str, self.library_folders()))
        return exports

    def completed(self, workspace: Path) -> Toolkit:
        home, parts = workspace / "cuda", [*self._other_wheels(), self]
        headers = [folder for part in parts for folder in part.include_folders()[:1]]
        # Code that includes nccl.h or cudnn.h will run with the libraries that came with torch.
        headers += _installed("nvidia/nccl/include") + _installed("nvidia/cudnn/include")
        _link_all(home / "include", {path.name: path for folder in headers for path in folder.iterdir()})
        libraries: dict[str, Path] = {}
        for part in parts:
            libraries.update({path.name: path for folder in part.library_folders() for path in folder.glob("lib*")})
            libraries.update(part.unlinkable_libraries())
        _link_all(home / "lib64", libraries)
        (home / "bin").symlink_to(self.home / "bin")
        self._add_driver_stub(home / "lib64/libcuda.so")
        # The transformer ops include it and use nothing from it. NVIDIA packages it apart from the compiler.
        if missing_headers([*host_compiler(), f"-I{home / 'include'}"], [_PROFILER]):
            (home / "include" / _PROFILER.header).touch()
        return Cuda(home, self.version)

    def _other_wheels(self) -> list[Cuda]:
        """Find its other folders. The compiler's wheels and torch's math libraries may be in different ones."""
        homes = _installed(f"nvidia/{self.home.name}") if self.home.parent.name == "nvidia" else []
        return [Cuda(home, self.version) for home in homes if home != self.home]

    def _add_driver_stub(self, stub: Path) -> None:
        """Make a stub of the driver, which async_io and gds link and a build machine may lack."""
        if not stub.exists():
            command = [*host_compiler(), "-shared", "-Wl,-soname,libcuda.so.1", "-x", "c", os.devnull, "-o", str(stub)]
            subprocess.run(command, check=True)

    def arch_flags(self, archs: Sequence[str]) -> list[str]:
        flags = []
        for arch in archs:
            number, _, ptx = arch.replace(".", "").partition("+")
            kinds = ("sm", "compute") if ptx else ("sm",)
            flags += [f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in kinds]
        return flags

    def set_archs(self, builders: Any, archs: Sequence[str]) -> None:
        os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(archs)
        if hasattr(builders, "_parse_cuda_arch_list"):
            return

        # Before 0.20, one release or another misreads 9.0a or 10.0, or lets one op's filter shorten the next's list.
        def compute_capability_args(builder: Any, cross_compile_archs: object = None) -> list[str]:
            builder.enable_bf16 = all(int(arch.split(".")[0]) >= 8 for arch in archs)
            return self.arch_flags(archs)

        builders.CUDAOpBuilder.compute_capability_args = compute_capability_args
