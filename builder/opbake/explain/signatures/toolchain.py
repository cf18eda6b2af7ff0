"""Compilers, toolkits, headers and libraries that are missing or do not fit together."""

from opbake.explain.signature import Kind, Signature
from opbake.explain.signatures.phrases import header_not_found, program_not_found

_CUDA_HEADER = (
    r"(?:cu(?:da|blas|sparse|solver|rand|fft|file|dnn|pti)\w*|nccl|nvrtc|nvml|nvToolsExt|crt/\w+)\.h(?:pp)?"
    r"|(?:thrust|cub|nv|cuda|nvtx3)/[\w/.]+"
)
_ROCM_HEADER = r"(?:hip|roc|rccl|hsa|miopen)[\w/]*\.h(?:pp)?"
# A shell says only this word, so it takes the build's next line to tell what was killed.
_KILLED_IN_A_BUILD = r"Killed{:(?! process)[\s\S]{0,60}?}"

SIGNATURES = (
    Signature(
        "missing-python-header",
        Kind.CAUSE,
        header_not_found(r"{:Python\.h|pyconfig\.h}"),
        "Python's development headers are not installed.",
        "Install them for the Python that runs the build: `python3.X-dev` with apt, `python3.X-devel` with dnf.",
    ),
    Signature(
        "missing-cuda-header",
        Kind.CAUSE,
        header_not_found(f"{{header:{_CUDA_HEADER}}}"),
        "The compiler finds no `{header}`: the CUDA toolkit lacks that development package, or CUDA_HOME is wrong.",
        "Install the toolkit's development libraries in nvcc's version (`cuda-libraries-dev-X-Y` with apt, "
        "`cuda-libraries-devel-X-Y` with dnf; cuDNN and NCCL come separately; ROCm has Thrust in `rocthrust-dev`), "
        "or use an image with the ops precompiled. `opbake doctor` lists the missing headers.",
    ),
    Signature(
        "missing-rocm-header",
        Kind.CAUSE,
        header_not_found(f"{{header:{_ROCM_HEADER}}}"),
        "The compiler finds no `{header}`: ROCm lacks that development package, or ROCM_PATH is wrong.",
        "Install `rocm-hip-sdk` in torch's ROCm version, or build in a `rocm/dev-*:*-complete` image.",
    ),
    Signature(
        "wrong-accelerator",
        Kind.CAUSE,
        (
            *header_not_found("oneapi/ccl.hpp"),
            "Didn't find CCL_ROOT",
            "This op had not been implemented on CPU backend",
        ),
        "DeepSpeed is using its CPU backend, as it does wherever it sees no GPU, and that backend needs what is "
        "not here: oneCCL, or an op that exists only for GPUs.",
        "For GPUs set `DS_ACCELERATOR=cuda`, on ROCm too, when you build and when you run. If you do want the CPU "
        "backend, name the ops you need in place of `DS_BUILD_OPS=1`, or install oneCCL and set CCL_ROOT.",
    ),
    Signature(
        "libaio-missing",
        Kind.WARNING,
        ("async_io requires the dev libaio .so object and headers", "async_io requires the libraries: ["),
        "async_io was asked for, and the compiler cannot link against libaio.",
        "Install `libaio-dev` (apt) or `libaio-devel` (dnf); for conda's compiler, `libaio` from conda-forge, or "
        "point CFLAGS and LDFLAGS at it. Without NVMe offload, set `DS_BUILD_AIO=0`.",
        explains=("async-io-unavailable",),
    ),
    Signature(
        "async-io-unavailable",
        Kind.CAUSE,
        (
            "Unable to pre-compile async_io",
            "Unable to JIT load the async_io op",
            *header_not_found("libaio.h"),
        ),
        "async_io cannot be compiled here. It needs libaio with its headers.",
        "Install `libaio-dev` (apt) or `libaio-devel` (dnf). Without NVMe offload, set `DS_BUILD_AIO=0`.",
    ),
    Signature(
        "missing-header",
        Kind.CAUSE,
        header_not_found(r"{header:[\w./+-]{1,120}}"),
        "The compiler finds no `{header}`.",
        "Install the development package that has it (`apt-file search {header}`, `dnf provides '*/{header}'`), "
        "or add its folder to CPATH.",
        catch_all=True,
    ),
    Signature(
        "missing-link-library",
        Kind.CAUSE,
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
    Signature(
        "nvcc-missing",
        Kind.CAUSE,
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
    Signature(
        "ninja-missing",
        Kind.CAUSE,
        (
            "Ninja is required to load C++ extensions",
            "Unable to JIT load the {...} op due to ninja not being installed",
            *program_not_found("ninja"),
        ),
        "An op is being compiled at run time, and `ninja` is not on this process's PATH.",
        "Run `pip install ninja`, and put the environment's `bin` on PATH for every rank (in `.deepspeed_env` for "
        "other nodes), or use an image with the ops precompiled.",
    ),
    Signature(
        "compiler-missing",
        Kind.CAUSE,
        (
            "Command '['which', '{:[\\w+.-]{1,40}}']' returned non-zero",
            *program_not_found("gcc", "g++", "cc", "c++", "clang", "clang++"),
            "cannot execute 'cc1plus'",
            "error trying to exec 'cc1plus'",
            "Failed to find C compiler",
            "No working C++ compiler found",
            "Failed to preprocess host compiler properties",
            "Microsoft Visual C++ {...} is required",
            "MSVC is required to load",
        ),
        "There is no working C or C++ compiler. JIT builds of ops, Triton and torch.compile all need one.",
        "Install gcc and g++ of one version (`build-essential`, or `gcc-c++` with dnf), or set CC and CXX. "
        "In an opbake matrix, add them under `system`.",
    ),
    Signature(
        "toolkit-mismatch",
        Kind.CAUSE,
        (
            # DeepSpeed starts with the same words when it accepts the difference.
            "Installed CUDA version {toolkit} does not match the version torch was compiled with "
            r"{torch:\d+\.\d+}{:(?!\d|\s*but since|\.\s*Detected)}",
            "The detected CUDA version ({toolkit}) mismatches the version that was used to compile"
            r"{:[\s\S]{0,60}?}PyTorch ({torch})",
        ),
        "nvcc is from CUDA {toolkit}, and torch was built with CUDA {torch}.",
        "Point CUDA_HOME at a {torch} toolkit (`opbake doctor` finds those already here), or install a torch built "
        "for {toolkit}. `DS_SKIP_CUDA_CHECK=1` is reasonable only within one major version.",
        unless_after=r"\[WARNING\]\s*(?:>- DeepSpeed Op Builder: )?",
    ),
    Signature(
        "toolkit-inconsistent",
        Kind.CAUSE,
        (
            "CUDA compiler and CUDA toolkit headers are incompatible",
            "Unsupported .version {...}; current version is",
            *program_not_found("cicc", "ptxas"),
        ),
        "The CUDA toolkit is incomplete, or its compiler, assembler and headers are from different releases.",
        "Install all its parts in one version, and take other toolkits off PATH and CPATH. "
        "`opbake doctor` lists the toolkits here.",
    ),
    Signature(
        "unsupported-arch",
        Kind.CAUSE,
        (
            "Unsupported gpu architecture '",
            "Unknown CUDA arch (",
            "' is not defined for option 'gpu-{:name|architecture|code}'",
            "invalid value for --gpu-architecture",
            "Unsupported TORCH_CUDA_ARCH_LIST entry",
        ),
        "This CUDA toolkit or torch does not know the GPU architecture that it was asked to compile for.",
        "Use a toolkit that does (8.9 and 9.0 need CUDA 11.8; 10.0 and 12.0 need 12.8; 13 drops all below 7.5), "
        "or correct TORCH_CUDA_ARCH_LIST.",
    ),
    Signature(
        "no-arch-list",
        Kind.CAUSE,
        (
            r"arch_list[-1] += '+PTX'{:[\s\S]{0,300}?}IndexError: list index out of range",
            "found no CUDA devices. Set TORCH_CUDA_ARCH_LIST",
        ),
        "torch found no GPU to take the architecture from, and was given none.",
        'Set TORCH_CUDA_ARCH_LIST, for example to "8.0;9.0".',
    ),
    Signature(
        "arch-too-old",
        Kind.CAUSE,
        ("requires .target {arch:sm_\\w+} or higher",),
        "The source uses instructions that need `{arch}`, and is being compiled for an older GPU too.",
        "Take the older architectures out of TORCH_CUDA_ARCH_LIST, or leave this op out.",
    ),
    Signature(
        "accelerator-unknown",
        Kind.CAUSE,
        ("DS_ACCELERATOR must be one of [",),
        "DeepSpeed does not know the value of DS_ACCELERATOR.",
        "Use `cuda` for both NVIDIA and AMD, `hpu` for Gaudi, or `cpu`.",
    ),
    Signature(
        "compiler-too-new",
        Kind.CAUSE,
        (
            "unsupported GNU version",
            "unsupported clang version",
            "unsupported Microsoft Visual Studio version",
            "is greater than the maximum required version by CUDA",
            "parameter packs not expanded with '...'",
            'identifier "_Float{:32|64|128}{:x?}" is undefined',
            'exception specification is incompatible with that of previous function "{:cospi|sinpi|rsqrt}',
        ),
        "The host compiler, or its C library, is newer than this CUDA toolkit supports.",
        "Install an older gcc and set CC and CXX to it, or move to a newer toolkit.",
    ),
    Signature(
        "compiler-too-old",
        Kind.CAUSE,
        (
            "trying to build PyTorch with a too old version of GCC",
            "or later compatible compiler is required to use",
            "You need C++{:\\d+} to compile PyTorch",
            "unrecognized command{:[ -]}line option '-std={:c|gnu}++",
            "is less than the minimum required version by CUDA",
            "Value 'c++{:\\d+}' is not defined for option 'std'",
            "bad value {:\\(?}'x86-64-v{:\\d}'",
        ),
        "The compiler is too old for this torch, or is set to too old a C++ standard.",
        "Install a newer gcc (`gcc-toolset-N` on RHEL) and set CC and CXX to it. If the build passes an older "
        "`-std=` than torch asks for, upgrade the package being built.",
    ),
    Signature(
        "compiler-out-of-memory",
        Kind.CAUSE,
        (
            "Killed signal terminated program",
            "internal compiler error: Killed",
            "cc1plus: out of memory",
            "virtual memory exhausted",
            "ld terminated with signal 9",
            "unable to execute command: Killed",
            "LLVM ERROR: out of memory",
            "nvcc error {...}died due to signal 9",
            "Catastrophic error: out of memory",
            "ptxas fatal : Memory allocation failure",
            "FAILED: [code=137]",
            f"{_KILLED_IN_A_BUILD}ninja: build stopped",
            f"{_KILLED_IN_A_BUILD}error: command '",
            f"{_KILLED_IN_A_BUILD}] c++ ",
            f"{_KILLED_IN_A_BUILD}/bin/nvcc ",
        ),
        "The compiler ran out of memory, or was killed as the kernel does when memory runs out.",
        "Run fewer compilers at once (`MAX_JOBS=2`, `DS_NVCC_THREADS=1`; each can take 3 GiB), or give the "
        "machine or container more memory.",
        explains=("killed", "host-out-of-memory"),
    ),
)
