"""A script in front of each compiler, for builds that opbake does not schedule itself.

It sets the target's CPU and GPU archs, whatever a setup.py has detected, and sends each compile through the cache.
"""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from typing import Dict, List, Optional, Sequence, Tuple

from ..protocol import WORKSPACE, Request
from ..toolkits import Toolkit
from .compile import CACHE_MOUNT
from .compiler_cache import CompilerCache

_FOLDER = WORKSPACE / "shims"
_HOST_COMPILERS = ("cc", "c++", "gcc", "g++", "x86_64-linux-gnu-gcc", "x86_64-linux-gnu-g++")
_ARCH_OPTION = re.compile(r"(-gencode|--generate-code|-arch|--gpu-architecture|--offload-arch|--amdgpu-target)(=.*)?")


@dataclass(frozen=True)
class ShimSettings(Request):
    march: str
    device_compiler: str
    arch_flags: Tuple[str, ...]
    replace_archs: bool
    restore: Dict[str, str]
    """The variables that point at the shims, with their earlier values."""
    compilers: Tuple[str, ...]


def install_shims(
    march: str, toolkit: Optional[Toolkit] = None, archs: Sequence[str] = (), *, replace_archs: bool = False
) -> CompilerCache:
    """Point the environment at the shims. The cache that is returned counts what they compile."""
    found = {name: shutil.which(name) for name in _HOST_COMPILERS}
    compilers = {name: path for name, path in found.items() if path}
    cached = [compilers["c++"]]
    changed = {"PATH": f"{_FOLDER / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    (_FOLDER / "bin").mkdir(parents=True)
    if toolkit:
        # torch runs the compiler in the toolkit's own folder, so the shims' folder poses as that.
        for entry in [*toolkit.home.iterdir(), *(toolkit.home / "bin").iterdir()]:
            if entry.name not in ("bin", toolkit.compiler_name, *compilers):
                (_FOLDER / entry.relative_to(toolkit.home)).symlink_to(entry)
        compilers[toolkit.compiler_name] = toolkit.compiler
        cached.append(toolkit.compiler)
        changed[toolkit.home_variables[0]] = str(_FOLDER)
    settings = ShimSettings(
        march=march,
        device_compiler=toolkit.compiler if toolkit else "",
        arch_flags=tuple(toolkit.arch_flags(archs)) if toolkit else (),
        replace_archs=replace_archs,
        restore={name: os.environ[name] for name in changed},
        compilers=tuple(cached),
    )
    (_FOLDER / "settings.json").write_text(settings.to_json())
    start = f"import sys; sys.path[0] = {str(WORKSPACE)!r}; from {__package__}.shim import main; main()"
    for name, real in compilers.items():
        script = _FOLDER / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-B", "-c", start, real])} "$@"\n')
        script.chmod(0o755)
    cache = CompilerCache(cached, WORKSPACE, CACHE_MOUNT)
    os.environ.update(changed, TORCH_NO_COMPILER_WRAPPER="1")
    return cache


def for_target(command: List[str], settings: ShimSettings) -> List[str]:
    """Set the target's CPU and archs. A flag that a package chose on purpose stays, for verification to judge."""
    compiler, *arguments = command
    arguments = [
        word.replace("-march=native", settings.march).replace("-mtune=native", "-mtune=generic") for word in arguments
    ]
    if compiler != settings.device_compiler:
        return [compiler, settings.march, *arguments, "-g0"]
    kept, archs = [], []
    remaining = iter(arguments)
    for argument in remaining:
        option = _ARCH_OPTION.fullmatch(argument)
        if option:
            archs += [argument] if option[2] else [argument, next(remaining, "")]
        elif argument in ("--threads", "-t"):
            # The number of jobs already fills the cores and the memory.
            next(remaining, "")
        elif argument != "-lineinfo":
            kept.append(argument)
    is_own_choice = archs and not settings.replace_archs and not any(flag.endswith("native") for flag in archs)
    return [compiler, *kept, *(archs if is_own_choice else settings.arch_flags)]


def main() -> None:
    settings = ShimSettings.from_json((_FOLDER / "settings.json").read_bytes())
    # nvcc runs the host compiler itself, and must find the real one.
    os.environ.update(settings.restore)
    if not {"-c", "-o"} <= set(sys.argv):
        os.execv(sys.argv[1], sys.argv[1:])
    command = for_target(sys.argv[1:], settings)
    print(shlex.join(command), flush=True)
    result = CompilerCache(settings.compilers, WORKSPACE, CACHE_MOUNT).run(command)
    print(result.stdout, end="", file=sys.stderr)
    sys.exit(result.returncode)
