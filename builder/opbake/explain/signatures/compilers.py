"""Compilers and toolkits that are present, but do not fit torch, the source or each other."""

from opbake.explain.signature import Kind, in_image, on_host
from opbake.explain.signatures.phrases import program_not_found

# A shell says only this word, so it takes the build's next line to tell what was killed.
_KILLED_IN_A_BUILD = r"Killed{:(?! process)[\s\S]{0,60}?}"

SIGNATURES = (
    in_image(
        "toolkit-mismatch",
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
    in_image(
        "toolkit-inconsistent",
        (
            "CUDA compiler and CUDA toolkit headers are incompatible",
            "Unsupported .version {...}; current version is",
            *program_not_found("cicc", "ptxas"),
        ),
        "The CUDA toolkit is incomplete, or its compiler, assembler and headers are from different releases.",
        "Install all its parts in one version, and take other toolkits off PATH and CPATH.",
    ),
    in_image(
        "unsupported-arch",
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
    in_image(
        "no-arch-list",
        (
            r"arch_list[-1] += '+PTX'{:[\s\S]{0,300}?}IndexError: list index out of range",
            "found no CUDA devices. Set TORCH_CUDA_ARCH_LIST",
        ),
        "torch found no GPU to take the architecture from, and was given none.",
        'Set TORCH_CUDA_ARCH_LIST, for example to "8.0;9.0".',
    ),
    in_image(
        "arch-too-old",
        ("requires .target {arch:sm_\\w+} or higher",),
        "The source uses instructions that need `{arch}`, and is being compiled for an older GPU too.",
        "Take the older architectures out of TORCH_CUDA_ARCH_LIST, or leave this op out.",
    ),
    in_image(
        "compiler-too-new",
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
        "Install an older gcc and g++ as nvcc's host compiler and set CC and CXX to them, or use a newer toolkit.",
    ),
    in_image(
        "compiler-too-old",
        (
            "trying to build PyTorch with a too old version of GCC",
            "or later compatible compiler is required to use",
            "You need C++{:\\d+} to compile PyTorch",
            "unrecognized command{:[ -]}line option '-std={:c|gnu}++",
            "is less than the minimum required version by CUDA",
            "bad value {:\\(?}'x86-64-v{:\\d}'",
        ),
        "The host's C++ compiler is too old for this torch, or is set to too old a C++ standard.",
        "Install a newer gcc (`gcc-toolset-N` on RHEL) and set CC and CXX to it. If the build passes an older "
        "`-std=` than torch asks for, upgrade the package being built.",
    ),
    on_host(
        "compiler-out-of-memory",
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
        "The compiler ran out of memory, or was killed, which the kernel does when memory runs out.",
        "Run fewer compilers at once (`MAX_JOBS=2`; each can take 3 GiB), or give the build more memory.",
        explains=("killed", "host-out-of-memory"),
    ),
    in_image(
        "toolkit-too-old",
        (
            r"Value 'c++{:\d+}' is not defined for option 'std'",
            "nvcc fatal : Unknown option '{:-{0,2}(?:generate-dependencies-with-compile|threads)}",
            r"is only supported on CUDA {:[\d.]+} and above",
        ),
        "The nvcc that was found is from a CUDA toolkit that is too old for this build.",
        "Install a CUDA toolkit that matches `torch.version.cuda`, and set CUDA_HOME to it.",
    ),
    in_image(
        "compiler-option-rejected",
        (
            ": error: {:unrecognized command.line option|unknown argument:|unsupported option}",
            "nvcc fatal : Unknown option",
        ),
        "The compiler does not know an option that the build passes to it.",
        "Check that CC, CXX and CUDA_HOME name the compilers that you mean, and what CFLAGS holds.",
        kind=Kind.CATCHABLE,
        explains=("build-failed",),
        catch_all=True,
    ),
    in_image(
        "wavefront-mask",
        ("The mask must be a 64-bit integer",),
        "A kernel written for CUDA's 32-lane warps passes a 32-bit lane mask, and HIP requires a 64-bit one because "
        "an AMD wavefront can have 64 lanes.",
        "Use a release of the package that supports this ROCm, or make the masks of its `__shfl_sync` calls 64-bit.",
    ),
    in_image(
        "cuda-only-source",
        (
            "error: invalid {:(?:in|out)put} constraint '{:=?[lfh]}' in asm",
            "error: unknown type name '{:_{0,2}nv_bfloat16}",
        ),
        "The source uses NVIDIA's inline PTX or types, which this compiler cannot translate for an AMD GPU.",
        "Leave this op or extension out of the ROCm build, or use a release or fork of it that supports ROCm.",
    ),
)
