"""Compiled code that does not load or run, and the caches of JIT builds."""

from opbake.explain.signature import Kind, Signature
from opbake.explain.signatures.phrases import IGNORED, IN_A_WARNING, death_by

_CACHE = r"[^\s'\x22]{0,200}?(?:torch_extensions|\.triton|torchinductor|/\.cache)[^\s'\x22\\]{0,200}"
_MOVE_THE_CACHES = (
    "Set HOME to a writable folder, or each of TORCH_EXTENSIONS_DIR, TRITON_CACHE_DIR and XDG_CACHE_HOME."
)

SIGNATURES = (
    Signature(
        "op-version-mismatch",
        Kind.CAUSE,
        ("version mismatch! DeepSpeed ops were compiled and installed",),
        "DeepSpeed's ops were precompiled for another torch, CUDA or HIP version than the one now installed.",
        "Go back to the version that the message gives for the install, or rebuild DeepSpeed against this torch. "
        "Pin torch, so that a later `pip install` cannot replace it.",
    ),
    Signature(
        "torch-abi-mismatch",
        Kind.CAUSE,
        (
            r"undefined symbol: {:_Z[A-Z]{1,4}(?:3c10|2at|5torch|6caffe2|4c10d|8pybind11)|THP|aoti_torch_}",
            r"undefined symbol: {:(?:c10|at|torch)::}",
            "operator torchvision::nms does not exist",
            "were compiled with different CUDA {:(?:major )?}versions",
        ),
        "An extension was compiled against another build of torch than the one installed.",
        "Rebuild it against this torch (`pip install --force-reinstall --no-deps --no-cache-dir "
        "--no-build-isolation --no-binary NAME NAME`), and delete JIT builds in `~/.cache/torch_extensions`.",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "cuda-library-mismatch",
        Kind.CAUSE,
        (
            r"undefined symbol: {symbol:_{0,2}(?:nvJitLink|nccl|cublas|cudnn|cusparse|cuda|cupti|nvrtc)\w{1,100}}",
            r"symbol {symbol:\w{1,100}}{:,?} version lib{:(?:cu|nv)[\w.]+} not defined in file",
        ),
        "`{symbol}` is missing because a CUDA library from another release was loaded in place of torch's own.",
        "Take other CUDA and NCCL folders out of LD_LIBRARY_PATH and LD_PRELOAD, and reinstall torch so that its "
        "`nvidia-*` wheels have the versions it pins. `LD_DEBUG=libs` shows which file is loaded.",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "undefined-symbol",
        Kind.CAUSE,
        (r"undefined symbol: {symbol:\w{1,200}}",),
        "A library needs `{symbol}`, which no loaded library has: it was built against other versions, or not "
        "linked with a library that it uses.",
        "Run `ldd -r` on the file that the line names, then rebuild it in this environment.",
        catch_all=True,
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "libstdcxx-too-old",
        Kind.CAUSE,
        ("version `{version:(?:GLIBCXX|CXXABI|GOMP|GCC)_[\\d.]+}' not found",),
        "The compiler's runtime library that was loaded lacks `{version}`: it is older than the compiler that "
        "built this code. Conda often shadows the system's copy with an older one.",
        "Update it (`conda install -c conda-forge libstdcxx-ng libgomp`), or rebuild with this system's compiler.",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "glibc-too-old",
        Kind.CAUSE,
        ("version `{version:GLIBC_[\\w.]+}' not found",),
        "This code was built on a newer distribution: it needs `{version}`, which the C library here lacks.",
        "Rebuild it on this distribution or an older one, or use a newer base image.",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "numpy-abi-mismatch",
        Kind.CAUSE,
        (
            "numpy.dtype size changed, may indicate binary incompatibility",
            "numpy.core.multiarray failed to import",
            "RuntimeError: Numpy is not available",
            "cannot import name 'BUFSIZE' from 'numpy'",
        ),
        "NumPy is absent, or a package was built for another major version of it.",
        "Install `numpy<2` beside packages from before NumPy 2, or upgrade those packages.",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "torch-api-mismatch",
        Kind.CAUSE,
        (
            "No module named 'torch._six'",
            "cannot import name '{...}' from 'torch.{:distributed|_|utils|optim|amp|cuda}",
            "module 'torch.{:library|compiler|amp}' has no attribute",
        ),
        "A package uses a part of torch that this torch version does not have.",
        "Upgrade the package in the traceback's last frame, or install the torch that it was released for.",
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "jit-library-missing",
        Kind.SYMPTOM,
        (
            r"torch_extensions/{:[\w./-]{0,100}/}{op:\w+}.so: cannot open shared object file",
            r"/{op:(?:fused|cpu)_(?:adam|lamb|lion|adagrad)|async_io}.so: cannot open shared object file",
        ),
        "`{op}` was left to be compiled at run time, and that build made no library. One rank compiles; the "
        "others only report the missing file.",
        "Find the compiler's error in the output of the rank that compiled, or run `opbake verify IMAGE --op {op}`, "
        "which says what the build lacks. An image with the op precompiled needs no compiler.",
    ),
    Signature(
        "missing-shared-library",
        Kind.CAUSE,
        (
            "ImportError: {library:lib[\\w.+-]+}: cannot open shared object file",
            "OSError: {library:lib[\\w.+-]+}: cannot open shared object file",
            "error while loading shared libraries: {library}: cannot open",
        ),
        "The loader finds no `{library}`.",
        "Install it, or add its folder to LD_LIBRARY_PATH. If another version of it is here, rebuild the package "
        "against that one. `libc10` and `libtorch` need `import torch` first, and a torch for the same accelerator.",
        catch_all=True,
        unless_after=IN_A_WARNING,
    ),
    Signature(
        "illegal-instruction",
        Kind.CAUSE,
        death_by(4, "SIGILL", "Illegal instruction"),
        "The process ran an instruction that this CPU lacks. DeepSpeed compiles its CPU ops with `-march=native`, "
        "so ops built on one machine, with AVX-512 say, die on another.",
        "Rebuild for the oldest CPU that must run it (`cpu_baseline` in the matrix), and share no JIT cache between "
        "unlike machines. `opbake verify IMAGE --cpu-baseline x86-64-v3` checks the ops.",
    ),
    Signature(
        "stale-jit-lock",
        Kind.SYMPTOM,
        (
            'file_baton.py", line {:\\d+,?} in wait',
            "wait ({:[\\w/.-]{0,200}}file_baton.py:",
            "Waited on lock file",
            "with FileLock(os.path.join(build_directory, 'lock'))",
            r"as PyTorch extensions root...{:(?:\s|\\n|\^C){0,9}\Z}",
        ),
        "The process was waiting for the lock of a JIT build. A build that was killed leaves its lock behind, and "
        "every later load then waits for ever.",
        "If no compiler is running (`pgrep -a ninja`), the lock is stale: delete the file `lock` in the op's folder "
        "under `~/.cache/torch_extensions` or TORCH_EXTENSIONS_DIR. Precompiled ops take no lock.",
        explains=("collective-timeout", "rendezvous-timeout"),
    ),
    Signature(
        "cache-unwritable",
        Kind.CAUSE,
        (
            f"PermissionError: [Errno 13] Permission denied: '{{path:{_CACHE}}}",
            f"OSError: [Errno 30] Read-only file system: '{{path:{_CACHE}}}",
        ),
        "This user cannot write the cache `{path}`.",
        _MOVE_THE_CACHES,
        unless_after=IGNORED,
    ),
    Signature(
        "jit-folder-unwritable",
        Kind.CAUSE,
        (
            "PermissionError: [Errno 13] Permission denied",
            "OSError: [Errno 30] Read-only file system",
            "opening build log: {:Permission denied|Read-only file system}",
        ),
        "This user cannot write the folder in which torch or Triton compiles.",
        _MOVE_THE_CACHES,
        catch_all=True,
        only_after=r"(?:_get_build_directory|file_baton|matmul_ext|runtime/cache|_inductor/).{0,900}|ninja: error: ",
        unless_after=IGNORED,
    ),
    Signature(
        "user-unknown",
        Kind.CAUSE,
        ("getpwuid(): uid not found", "No username set in the environment"),
        "The container runs under a UID with no account, and torch asks for the user's name to name a cache.",
        "Set USER to any name, and HOME to a writable folder.",
    ),
    Signature(
        "triton-no-driver",
        Kind.CAUSE,
        ("0 active drivers ([])",),
        "Triton was asked for a GPU in a process that sees none. Some DeepSpeed and Triton versions do that on import.",
        "Give the process a GPU, or import DeepSpeed only on workers that have one. Else upgrade DeepSpeed, or "
        "uninstall `triton` where it is not used.",
    ),
)
