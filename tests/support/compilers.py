"""Real libraries from real compilers. nvcc and cuobjdump come from NVIDIA's wheels."""

import os
import subprocess
import sysconfig
from pathlib import Path

from opbake.guest.probe.sending import parts
from opbake.verify.binaries import Binary

CUDA_WHEELS = Path(sysconfig.get_path("platlib"), "nvidia/cu13")
KERNEL = 'extern "C" __global__ void NAME(float* x) { x[threadIdx.x] *= 2; }\n'
LOOP = "void scale(float* __restrict x, float* y, int n) { for (int i = 0; i < n; i++) x[i] = x[i] * y[i] + 1; }\n"


def cuda_library(folder, *gencodes_per_file, flags=()):
    """Each argument is one source file's code, such as "sm_80 compute_90"."""
    objects = []
    for number, codes in enumerate(gencodes_per_file):
        source = folder / f"kernel{number}.cu"
        source.write_text(KERNEL.replace("NAME", source.stem))
        targets = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes.split()]
        objects.append(source.with_suffix(".o"))
        nvcc = [CUDA_WHEELS / "bin/nvcc", "-Xcompiler=-fPIC", *flags, *targets]
        subprocess.run([*nvcc, "-c", source, "-o", objects[-1]], check=True)
    subprocess.run(["c++", "-shared", *objects, "-o", folder / "cuda.so"], check=True)
    return folder / "cuda.so"


def compiler_for(machine):
    return "cc" if machine == os.uname().machine else f"{machine}-linux-gnu-gcc"


def cpu_library(folder, *flags, machine="x86_64", source=LOOP):
    """It is linked with no C library, which a cross compiler may lack."""
    (folder / "loop.c").write_text(source)
    command = [compiler_for(machine), "-shared", "-fPIC", "-O3", "-nostdlib", *flags, folder / "loop.c", "-lgcc"]
    subprocess.run([*command, "-o", folder / "cpu.so"], check=True)
    return folder / "cpu.so"


def read_binary(library, *, with_cpu_code=True):
    """Read a library as the probe and the host do between them."""
    return Binary.of(parts(library, with_cpu_code=with_cpu_code))
