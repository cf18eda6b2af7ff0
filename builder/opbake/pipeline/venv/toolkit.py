"""The GPU toolkit to compile with: one that is on the machine, or else NVIDIA's compiler wheels."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from opbake.guest.toolkits import TOOLKITS, Toolkit
from opbake.guest.toolkits.cuda import Cuda
from opbake.model.errors import Unavailable
from opbake.model.target import Target
from opbake.pipeline.venv.environment import Environment
from opbake.pipeline.venv.installer import Installer

_COMPILER_PARTS = ("cccl", "crt", "cudart", "nvcc", "nvvm")
_MATH_PARTS = ("cublas", "curand", "cusolver", "cusparse")


def find_toolkit(
    target: Target, environment: Environment, installer: Installer, cache: Path, on_stage: Callable[[str], None]
) -> Toolkit | None:
    if not target.accelerator.torch_toolkit:
        return None
    kind, found = TOOLKITS[target.accelerator.torch_toolkit], environment.toolchain.chosen
    if found and found.is_packed:
        message = f"{kind.title}'s development files are still packed, and unpacking them changes the environment."
        raise Unavailable("toolkit-packed", message, f"Run `{environment.python} -m rocm_sdk init`, and try again.")
    if environment.toolchain.needs_compiler_wheels:
        return _compiler_wheels(target.toolkit, environment, installer, cache, on_stage)
    if found:
        return found
    others = ", ".join(f"{other.title} {other.version} in {other.home}" for other in environment.toolchain.toolkits)
    message = f"torch needs {kind.title} {target.toolkit}, and this machine has {others or 'no toolkit'}."
    fix = f"Install {kind.title} {target.toolkit} or load its module. If it is here, set {kind.home_variables[0]}."
    raise Unavailable("toolkit-mismatch" if others else "toolkit-missing", message, fix)


def _compiler_wheels(
    version: str, environment: Environment, installer: Installer, cache: Path, on_stage: Callable[[str], None]
) -> Toolkit:
    home = f"nvidia/cu{version.partition('.')[0]}"
    # torch's own wheel brings the math libraries, with their headers. conda's torch does not.
    has_math = environment.has_file(f"{home}/include/cusparse.h")
    parts = _COMPILER_PARTS if has_math else _COMPILER_PARTS + _MATH_PARTS
    folder = cache.absolute() / "toolkits" / f"{'nvcc' if has_math else 'cuda'}-{version}"
    if not folder.is_dir():
        on_stage(f"fetching nvcc {version}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial, requirement = Path(scratch, "wheels"), f"cuda-toolkit[{','.join(parts)}]=={version}.*"
            what = f"This machine has no complete CUDA {version}, and NVIDIA's compiler wheels"
            installer.install(what, environment.python, f"--target={partial}", requirement)
            # It fails where another opbake has just fetched the same.
            with contextlib.suppress(OSError):
                partial.rename(folder)
    return Cuda(folder / home, version)
