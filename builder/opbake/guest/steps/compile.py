"""Build step: run DeepSpeed's own setup.py, in this process so that its defaults can be corrected."""

from __future__ import annotations

import os
import runpy
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from ..headers import host_compiler, without_launcher
from ..protocol import FIXED_TIME, WORKSPACE, CompileRequest, StepError, report_compile, run_step, stage
from .build_ext import planning
from .compiler_cache import CACHE_MOUNT, CompilerCache
from .forwarders import link_forwarders
from .jobs import own_turn
from .preflight import preflight
from .schedule import LAZY_COLLECTION, Job


def select_ops(request: CompileRequest) -> None:
    for inherited in [name for name in os.environ if name.startswith("DS_BUILD_")]:
        del os.environ[inherited]
    os.environ.update({op.variable: "1" for op in request.ops}, DS_BUILD_OPS="0")
    # Left to itself on a machine with no card, DeepSpeed builds the CPU ops under the GPU ops' names.
    os.environ["DS_ACCELERATOR"] = request.accelerator


def set_cpu_baseline(builders: Any, request: CompileRequest) -> None:
    """Set the target's CPU. DeepSpeed compiles for the build machine's, and has no setting for another."""
    for method, flag in (("cpu_arch", request.march), ("simd_width", request.simd)):
        if not hasattr(builders.OpBuilder, method):
            message = f"This DeepSpeed has no OpBuilder.{method}, so the CPU baseline cannot be set."
            raise StepError("unsupported-deepspeed", message, "Upgrade opbake, or use an earlier DeepSpeed.")
        setattr(builders.OpBuilder, method, lambda _self, flag=flag: flag)


def extension_of(name: str, extensions: list[Any]) -> Any:
    """Find an op's extension, or fail. setup.py itself skips an unknown or incompatible op, and exits 0."""
    from op_builder.all_ops import ALL_OPS

    if name not in ALL_OPS:
        raise StepError("op-skipped", f"This DeepSpeed has no {name} for this accelerator.", "Leave that op out.")
    builder = ALL_OPS[name]
    for extension in extensions:
        if extension.name == builder.absolute_name():
            return extension
    builder.is_compatible(verbose=True)
    message = f"DeepSpeed would skip {name} as incompatible: {builder.error_log or 'it gives no reason'}"
    raise StepError("op-skipped", message, "Supply what it needs, or leave that op out.")


def vectorize(extension: Any, request: CompileRequest) -> None:
    """Add the flags of DeepSpeed's other builders, as that for Gaudi leaves cpu_adam scalar and single-threaded."""
    flags = extension.extra_compile_args["cxx"]
    flags += [flag for flag in (request.march, request.simd, "-fopenmp") if flag not in flags]


def skip_needless_work(extension: Any) -> None:
    """Turn off debug info, warnings and most of GCC's garbage collection. None of it changes the code."""
    flags = extension.extra_compile_args
    flags["cxx"] = [*flags["cxx"], "-g0", "-w", LAZY_COLLECTION]
    if "nvcc" in flags:
        flags["nvcc"] = [flag for flag in flags["nvcc"] if flag != "-lineinfo"]
    extension.extra_link_args = [*extension.extra_link_args, "-s"]


def run_setup(request: CompileRequest, workspace: Path, cache: CompilerCache) -> list[Job]:
    import setuptools

    setup = setuptools.setup
    jobs: list[Job] = []

    def checked_setup(**arguments: Any) -> None:
        extensions, commands, unity = arguments["ext_modules"], arguments["cmdclass"], set()
        for op in request.ops:
            extension = extension_of(op.name, extensions)
            # Before 0.20, the CPU accelerator's async_io forgets to link libaio.
            extension.libraries += op.libraries
            extension.extra_compile_args["cxx"] = [*extension.extra_compile_args["cxx"], *op.host_flags]
            link_forwarders(extension, op.libraries, workspace)
            if request.accelerator == "hpu":
                vectorize(extension, request)
            if op.unity:
                unity.add(extension.name)
        for extension in extensions:
            skip_needless_work(extension)
        # setup.py lists the `all` extra from a set, whose order would make each wheel's metadata different.
        arguments["extras_require"] = {name: sorted(needs) for name, needs in arguments["extras_require"].items()}
        commands["build_ext"] = planning(commands["build_ext"], unity, workspace / "merged", cache.run, jobs)
        stage("compiling")
        # setuptools would print forty lines for each of DeepSpeed's folders of data files.
        warnings.filterwarnings("ignore", module="setuptools")
        setup(**arguments)

    setuptools.setup = checked_setup
    sys.argv = ["setup.py", "--quiet", "bdist_wheel", f"--dist-dir={workspace / 'wheel'}"]
    runpy.run_path("setup.py", run_name="__main__")
    return jobs


def compile_wheel(request: CompileRequest) -> None:
    started = time.monotonic()
    workspace = Path(request.workspace)
    toolkit = preflight(request, workspace)
    cache_folder = CACHE_MOUNT if workspace == WORKSPACE else workspace / "ccache"
    compilers = [without_launcher(host_compiler())[0], *([toolkit.compiler] if toolkit else [])]
    cache = CompilerCache(compilers, workspace, cache_folder)
    select_ops(request)
    # With ninja on, torch writes its commands down. opbake's scheduler adds the parallelism and the cache.
    os.environ.update(DS_ENABLE_NINJA="1", DS_NVCC_THREADS="1", TORCH_NO_COMPILER_WRAPPER="1")
    # With this, an op that names the GPU driver's library but never calls it loads without one.
    os.environ["LDFLAGS"] = "-Wl,--as-needed " + os.environ.get("LDFLAGS", "")
    # One date for every file, so that the same objects make the same wheel.
    os.environ["SOURCE_DATE_EPOCH"] = str(FIXED_TIME)
    os.chdir(workspace / "source")
    sys.path.insert(0, str(Path.cwd()))
    from op_builder import builder as builders

    set_cpu_baseline(builders, request)
    if toolkit:
        toolkit.set_archs(builders, request.archs)
    jobs = run_setup(request, workspace, cache)
    report_compile(len(jobs), cache.finish(), time.monotonic() - started)


if __name__ == "__main__":
    with own_turn(CACHE_MOUNT):
        run_step(compile_wheel, CompileRequest)
