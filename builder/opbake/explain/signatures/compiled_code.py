"""Compiled code that does not load or run."""

from opbake.explain.signature import Kind, in_image
from opbake.explain.signatures.phrases import IN_A_WARNING, death_by

SIGNATURES = (
    in_image(
        "op-version-mismatch",
        ("version mismatch! DeepSpeed ops were compiled and installed",),
        "DeepSpeed's ops were precompiled for another torch, CUDA or HIP version than the one now installed.",
        "Go back to the torch that the message gives for the install, or rebuild DeepSpeed against this torch.",
    ),
    in_image(
        "torch-abi-mismatch",
        (
            r"undefined symbol: {:_Z[A-Z]{1,4}(?:3c10|2at|5torch|6caffe2|4c10d|8pybind11)|THP|aoti_torch_}",
            r"undefined symbol: {:(?:c10|at|torch)::}",
            r"operator {:(?!aten|c10d)\w+::\w+} does not exist",
            r"No such operator {:(?!aten|c10d)\w+::}",
            r"'_OpNamespace' '{:(?!aten|_?c10d)\w+}' object has no attribute",
            "Couldn't load custom C++ ops",
            "were compiled with different CUDA {:(?:major )?}versions",
        ),
        "The compiled code of {package} was built for a different torch than the one that is installed.",
        "Reinstall {package} in the release that matches this torch, or rebuild it with `--no-build-isolation "
        "--no-cache-dir`. In an opbake matrix, put it under `extensions:`.",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "cuda-library-mismatch",
        (
            r"undefined symbol: {symbol:_{0,2}(?:nvJitLink|nccl|cublas|cudnn|cusparse|cuda|cupti|nvrtc)\w{1,100}}",
            r"symbol {symbol:\w{1,100}}{:,?} version lib{:(?:cu|nv)[\w.]+} not defined in file",
        ),
        "`{symbol}` is missing because a GPU library from another release was loaded instead of torch's own.",
        "Take other CUDA, NCCL or RCCL libraries out of LD_LIBRARY_PATH and LD_PRELOAD; `LD_DEBUG=libs` shows which is "
        "loaded. On CUDA, reinstall torch so that `nvidia-nccl` and the other `nvidia-*` wheels are those it pins.",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "undefined-symbol",
        (r"undefined symbol: {symbol:\w{1,200}}",),
        "A library needs `{symbol}`, which no loaded library has.",
        "Run `ldd -r` on the file that the line names, then rebuild or reinstall {package} in this environment.",
        catch_all=True,
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "libstdcxx-too-old",
        ("version `{version:(?:GLIBCXX|CXXABI|GOMP|GCC)_[\\d.]+}' not found",),
        "The compiler's runtime library that was loaded lacks `{version}`: it is older than the compiler that "
        "built this code. Conda often shadows the system's copy with an older one.",
        "Update it (`conda install -c conda-forge libstdcxx-ng libgomp`), put the system's `libstdc++.so.6` in "
        "LD_PRELOAD, or rebuild with this system's compiler.",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "glibc-too-old",
        ("version `{version:GLIBC_[\\w.]+}' not found",),
        "This code was built on a newer distribution: it needs `{version}`, which the C library here lacks.",
        "Build {package} from source here, take a release of it for an older glibc, or use a newer base image.",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "numpy-1-module",
        ("A module that was compiled using NumPy 1.x",),
        "A package was compiled for NumPy 1, and NumPy 2 is installed.",
        "Install `numpy<2`, or upgrade the package that the traceback imports to a release for NumPy 2.",
        kind=Kind.WARNING,
        explains=("numpy-abi-mismatch",),
    ),
    in_image(
        "numpy-abi-mismatch",
        (
            "numpy.dtype size changed, may indicate binary incompatibility",
            "numpy.core.multiarray failed to import",
            "RuntimeError: Numpy is not available",
            "Error: _ARRAY_API not found",
            "numpy.ndarray size changed, may indicate binary incompatibility",
            "cannot import name 'BUFSIZE' from 'numpy'",
        ),
        "NumPy is absent, or a package was built for another major version of it.",
        "Install `numpy<2` beside packages from before NumPy 2, or upgrade those packages.",
        kind=Kind.CATCHABLE,
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "torch-api-mismatch",
        (
            "No module named 'torch._six'",
            "cannot import name '{...}' from 'torch.{:distributed|_|utils|optim|amp|cuda}",
            "module 'torch.{:library|compiler|amp}' has no attribute",
        ),
        "This is version skew: {package} uses a part of torch that the installed version does not have.",
        "Upgrade {package}, or install the torch that it was released for.",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "binding-mismatch",
        ("(): incompatible function arguments",),
        "The Python code of {package} called a compiled function with arguments that it does not take.",
        "Check the types of the arguments. If they are right, rebuild or reinstall {package} and its extension.",
        kind=Kind.CATCHABLE,
    ),
    in_image(
        "system-library-missing",
        (r"Error: lib{library:(?:GL|glib-2\.0|gthread-2\.0|xcb|X11|Xext|SM)\.so[.\d]*}: cannot open shared object",),
        "The loader finds no `lib{library}`, a desktop library that OpenCV's default wheel links to.",
        "Install `opencv-python-headless` instead, or add `libgl1`, `libglib2.0-0` and `libxcb1` under `system:`.",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "missing-shared-library",
        (r"lib{library:[\w.+-]{1,80}}: cannot open shared object file",),
        "The loader finds no `lib{library}`, which {package} needs.",
        "If another version of the library is here, reinstall or rebuild {package} for that version. Otherwise install "
        "the library (under `system:` in an opbake matrix), or add its folder to LD_LIBRARY_PATH.",
        catch_all=True,
        only_after=r"Error: |shared libraries: |traceback\):\s.{0,80}",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "cudnn-mismatch",
        (
            "cuDNN version incompatibility",
            "Could not load library libcudnn",
            "Unable to load any of {:.}libcudnn",
            "CUDNN_STATUS_SUBLIBRARY_{:VERSION_MISMATCH|LOADING_FAILED}",
        ),
        "The cuDNN that was loaded is incomplete, or is not the version that torch was built with.",
        "Take other cuDNN folders out of LD_LIBRARY_PATH, and reinstall the `nvidia-cudnn` wheel that torch pins.",
        explains=("missing-shared-library", "cuda-library-mismatch", "undefined-symbol"),
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "openmp-conflict",
        ("OMP: Error #15", "MKL_THREADING_LAYER=INTEL is incompatible", "cannot allocate memory in static TLS block"),
        "Two packages bring OpenMP runtimes that conflict, or one was loaded too late.",
        "Install torch and NumPy from one source, not both conda and pip, or put that library in LD_PRELOAD.",
        unless_after=IN_A_WARNING,
    ),
    in_image(
        "fips-selftest",
        ("FATAL FIPS SELFTEST FAILURE",),
        "FIPS mode is on, and a copy of OpenSSL that a wheel brings with it fails its self-test.",
        "Find the import with `python -X faulthandler`. Use another release of that wheel, or build it against the "
        "system's OpenSSL. For opencv-python, 4.13.0.90 fails and 4.12.0.88 works.",
    ),
    in_image(
        "illegal-instruction",
        death_by(4, "SIGILL", "Illegal instruction"),
        "The process ran an instruction that this CPU lacks. DeepSpeed compiles its CPU ops with `-march=native`, "
        "so ops built on one machine, with AVX-512 say, die on another.",
        "Rebuild without `-march=native`, for the oldest CPU that must run it (`cpu_baseline` in the matrix), and "
        "share no JIT cache between unlike machines. `opbake verify IMAGE --cpu-baseline x86-64-v3` checks the ops.",
    ),
)
