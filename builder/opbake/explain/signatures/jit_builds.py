"""Code that torch, DeepSpeed and Triton compile at run time, and its caches."""

from opbake.explain.signature import Kind, at_launch, in_config, in_image, on_host
from opbake.explain.signatures.phrases import IGNORED

_CACHE = r"[^\s'\x22]{0,200}?(?:torch_extensions|\.triton|torchinductor|/\.cache)[^\s'\x22\\]{0,200}"
_MOVE_THE_CACHES = (
    "Set HOME to a writable folder, or each of TORCH_EXTENSIONS_DIR, TRITON_CACHE_DIR and XDG_CACHE_HOME."
)

SIGNATURES = (
    in_image(
        "jit-library-missing",
        (
            r"torch_extensions/{:[\w./-]{0,100}/}{op:\w+}.so: cannot open shared object file",
            r"/{op:(?:fused|cpu)_(?:adam|lamb|lion|adagrad)|async_io}.so: cannot open shared object file",
        ),
        "`{op}` was not precompiled, and compiling it at run time failed. One rank compiles; the "
        "others only report the missing file.",
        "Find the compiler's error in the output of the rank that compiled, or run `opbake verify IMAGE --op {op}`, "
        "which says what the build lacks. An image with the op precompiled needs no compiler.",
        kind=Kind.SYMPTOM,
    ),
    on_host(
        "stale-jit-lock",
        (
            'file_baton.py", line {:\\d+,?} in wait',
            "wait ({:[\\w/.-]{0,200}}file_baton.py:",
            "Waited on lock file",
            "with FileLock(os.path.join(build_directory, 'lock'))",
            r"as PyTorch extensions root...{:(?:\s|\\n|\^C){0,9}\Z}",
        ),
        "The process was waiting for the lock of a JIT build. A build that was killed leaves its lock behind, and "
        "every later load then waits forever.",
        "If no compiler is running (`pgrep -a ninja`), the lock is stale: delete the file `lock` in the op's folder "
        "under `~/.cache/torch_extensions` or TORCH_EXTENSIONS_DIR. Precompiled ops take no lock.",
        kind=Kind.SYMPTOM,
        explains=("collective-timeout", "rendezvous-timeout"),
    ),
    at_launch(
        "cache-unwritable",
        (
            f"PermissionError: [Errno 13] Permission denied: '{{path:{_CACHE}}}",
            f"OSError: [Errno 30] Read-only file system: '{{path:{_CACHE}}}",
        ),
        "This user cannot write the cache `{path}`.",
        _MOVE_THE_CACHES,
        unless_after=IGNORED,
    ),
    at_launch(
        "jit-folder-unwritable",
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
    at_launch(
        "user-unknown",
        ("getpwuid(): uid not found", "No username set in the environment"),
        "The container runs under a UID with no account, and torch asks for the user's name to name a cache.",
        "Set USER to any name, and HOME to a writable folder.",
    ),
    in_image(
        "triton-no-driver",
        ("0 active drivers ([])",),
        "Triton was asked for a GPU in a process that sees none. Some DeepSpeed and Triton versions do that on import.",
        "Give the process a GPU, or upgrade DeepSpeed, or uninstall `triton` where it is not used.",
    ),
    at_launch(
        "triton-no-libcuda",
        ("libcuda.so cannot found",),
        "Triton looks for the driver's `libcuda.so` in the linker's cache, and the cache does not list it.",
        "Check that the container has the GPU. Then run `ldconfig` on the folder with the driver's libraries "
        "(`/usr/local/nvidia/lib64` on GKE), or set TRITON_LIBCUDA_PATH to that folder.",
    ),
    in_config(
        "triton-kernel-too-large",
        ("out of resource: shared memory, Required",),
        "A Triton kernel needs more shared memory than this GPU has.",
        "Lower its block sizes or `num_stages`, or use another implementation.",
    ),
    in_image(
        "triton-build-failed",
        (r"CalledProcessError: Command '['{:[\w/.-]{0,80}(?:gcc|cc|clang)}', '{:[\w/.-]{1,120}}.c'",),
        "Triton could not compile the small C module with which it launches kernels.",
        "Look above for the compiler's own message. Triton needs gcc, the headers of Python and libc, and the "
        "driver's `libcuda.so`. In an opbake matrix, set `compiler: true`; the `runtime-jit` check proves it.",
        kind=Kind.ERROR,
    ),
    on_host(
        "cache-corrupt",
        ("Stale file handle", "torch_extensions/{...}.so: {:file too short|invalid ELF header}"),
        "A file changed while it was being read, as when several nodes share one JIT cache on a network file system.",
        "If the file is in a cache, point TRITON_CACHE_DIR and TORCH_EXTENSIONS_DIR at each node's local disk.",
        unless_after=IGNORED,
    ),
)
