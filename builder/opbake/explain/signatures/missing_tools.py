"""Compilers, toolkits, headers and libraries that a build needs and does not find."""

from opbake.explain.signature import Kind, at_launch, in_image
from opbake.explain.signatures.phrases import header_not_found, program_not_found

_CUDA_HEADER = (
    r"(?:cu(?:da|blas|sparse|solver|rand|fft|file|dnn|pti)\w*|nccl|nvrtc|nvml|nvToolsExt|crt/\w+)\.h(?:pp)?"
    r"|(?:thrust|cub|nv|cuda|nvtx3)/[\w/.]+"
)
_ROCM_HEADER = r"(?:hip|roc|rccl\b|hsa|miopen)[\w/]*\.h(?:pp)?"

SIGNATURES = (
    in_image(
        "missing-python-header",
        header_not_found(r"{:Python\.h|pyconfig\.h}"),
        "Python's development headers are not installed.",
        "Install `python3-dev` (apt) or `python3-devel` (dnf). In an opbake matrix, set `compiler: true`.",
    ),
    in_image(
        "missing-cuda-header",
        header_not_found(f"{{header:{_CUDA_HEADER}}}"),
        "The compiler finds no `{header}`: the CUDA toolkit lacks that development package, or CUDA_HOME is wrong.",
        "Install the toolkit's development libraries in nvcc's version (`cuda-libraries-dev-X-Y` with apt, `-devel` "
        "with dnf), or use an image with the ops precompiled. `opbake doctor` lists the missing headers.",
    ),
    in_image(
        "missing-rocm-header",
        header_not_found(f"{{header:{_ROCM_HEADER}}}"),
        "The compiler finds no `{header}`: ROCm lacks that development package, or ROCM_PATH is wrong.",
        "Install `rocm-hip-sdk` in torch's ROCm version, or build in a `rocm/dev-*:*-complete` image.",
    ),
    in_image(
        "wrong-accelerator",
        (
            *header_not_found("oneapi/ccl.hpp"),
            "Didn't find CCL_ROOT",
            "This op had not been implemented on CPU backend",
        ),
        "DeepSpeed is using its CPU backend, as it does wherever it sees no GPU, and that backend needs something "
        "that is missing: oneCCL, or an op that exists only for GPUs.",
        "For GPUs set `DS_ACCELERATOR=cuda`, on ROCm too, when you build and when you run. If you do want the CPU "
        "backend, name the ops you need in place of `DS_BUILD_OPS=1`, or install oneCCL and set CCL_ROOT.",
    ),
    in_image(
        "libaio-missing",
        ("async_io requires the dev libaio .so object and headers", "async_io requires the libraries: ["),
        "async_io was asked for, and the compiler cannot link against libaio.",
        "Install `libaio-dev` (apt) or `libaio-devel` (dnf); for conda's compiler, `libaio` from conda-forge, or "
        "point CFLAGS and LDFLAGS at it. Without NVMe offload, set `DS_BUILD_AIO=0`.",
        kind=Kind.WARNING,
        explains=("async-io-unavailable",),
        routine=True,
    ),
    in_image(
        "async-io-unavailable",
        (
            "Unable to pre-compile async_io",
            "Unable to JIT load the async_io op",
            *header_not_found("libaio.h"),
        ),
        "async_io cannot be compiled here. It needs libaio with its headers.",
        "Install `libaio-dev` (apt) or `libaio-devel` (dnf). Without NVMe offload, set `DS_BUILD_AIO=0`.",
    ),
    in_image(
        "x86-only-source",
        (
            *header_not_found(r"{:\w+intrin\.h|cpuid\.h}"),
            "unrecognized command{:[ -]}line option '-m{:avx|sse|f16c|fma}",
        ),
        "This source is written for x86, and is being compiled for another CPU, such as arm64. No package cures that.",
        "Use a release that supports arm64 (aarch64), or leave this op out. `deepspeed_shm_comm` does from DeepSpeed "
        "0.18.7 on.",
    ),
    in_image(
        "missing-header",
        header_not_found(r"{header:[\w./+-]{1,120}}"),
        "The compiler finds no `{header}`.",
        "Install the package that has it (`apt-file search {header}`), or add its folder to CPATH.",
        catch_all=True,
    ),
    in_image(
        "missing-link-library",
        (
            # Each import of DeepSpeed tries to link aio and cufile. Those two matter only if a build stops at them.
            r"cannot find -l{library:(?!aio|cufile)[\w+.-]*\w}",
            r"cannot find -l{library:aio|cufile}{:[\s\S]{0,200}?(?:ninja: build|error: command|Error building)}",
            r"unable to find library -l{library:(?!aio|cufile)[\w+.-]*\w}",
        ),
        "The linker finds no `lib{library}.so`.",
        "Install its development package, or add its folder to LIBRARY_PATH. Conda keeps CUDA's libraries in `lib`, "
        "not `lib64`; pip's wheels lack the unversioned name; the driver's `libcuda.so` is in `lib64/stubs`.",
    ),
    in_image(
        "nvcc-missing",
        (
            "CUDA_HOME does not exist, unable to compile",
            "CUDA_HOME environment variable is not set",
            "Unable to run {...}, unable to compile CUDA op",
            "CUDA was not found on the system, please set",
            *program_not_found("nvcc"),
        ),
        "There is no CUDA compiler where torch looks for one. torch's wheels bring CUDA's libraries, not nvcc.",
        "Install a toolkit that matches `torch.version.cuda` and set CUDA_HOME to it (`opbake doctor` finds those "
        "already here), or use an image with the ops precompiled.",
        unless_after=r"\[WARNING\]\s*(?:\w+: )?",
    ),
    in_image(
        "ninja-missing",
        (
            "Ninja is required to load C++ extensions",
            "Unable to JIT load the {...} op due to ninja not being installed",
            *program_not_found("ninja"),
        ),
        "An op is being compiled at run time, and `ninja` is not on this process's PATH.",
        "Run `pip install ninja`, and put the environment's `bin` on PATH for every rank.",
    ),
    in_image(
        "compiler-missing",
        (
            "Command '['which', '{:[\\w+.-]{1,40}}']' returned non-zero",
            *program_not_found("gcc", "g++", "cc", "c++", "clang", "clang++", "icc", "icx", "nvc"),
            "cannot execute 'cc1plus'",
            "error trying to exec 'cc1plus'",
            "Failed to find C compiler",
            "No working C++ compiler found",
            "Failed to preprocess host compiler properties",
            "Microsoft Visual C++ {...} is required",
            "MSVC is required to load",
        ),
        "There is no working C or C++ compiler. JIT builds of ops, Triton and torch.compile all need one.",
        "Install gcc and g++ of one version (`build-essential`, or `gcc-c++` with dnf). Check CC and CXX, which Slurm "
        "and Apptainer pass on from the host. In an opbake matrix, set `compiler: true`; torch.compile on the CPU also "
        "needs `g++` under `system:`.",
    ),
    at_launch(
        "accelerator-unknown",
        ("DS_ACCELERATOR must be one of [",),
        "DeepSpeed does not know the value of DS_ACCELERATOR.",
        "Use `cuda` for both NVIDIA and AMD, `hpu` for Gaudi, or `cpu`.",
    ),
)
