"""A script in front of each compiler, for the builds of packages other than DeepSpeed.

It sets the target's CPU, GPU archs and C++ standard, whatever a setup.py has chosen, and compiles through the cache.
"""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

from ..headers import without_launcher
from ..protocol import WORKSPACE, Request
from ..toolkits import Toolkit
from ..versions import package_folder
from .compiler_cache import CACHE_MOUNT, CompilerCache
from .narrow import NarrowHeaders
from .schedule import LAZY_COLLECTION, Job, job_of, narrowed, needs_fallback

FOLDER = WORKSPACE / "shims"
NOTES_VARIABLE = "OPBAKE_NOTE_COMMANDS_IN"
"""While it names a folder, the shims write their commands there and compile nothing."""

_HOST_COMPILERS = ("cc", "c++", "gcc", "g++", *(f"{os.uname().machine}-linux-gnu-{name}" for name in ("gcc", "g++")))
_NATIVE_CPU = re.compile(r"-m(arch|cpu)=native[\w+-]*")
_ARCH_OPTION = re.compile(r"(-gencode|--generate-code|-arch|--gpu-architecture|--offload-arch|--amdgpu-target)(=.*)?")
_STANDARD = re.compile(r"(--?std=(?:c|gnu)\+\+)(\w\w)")
_DRAFTS = {"98": "03", "0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}
_CPP_SUFFIXES = (".cpp", ".cc", ".cxx", ".cu", ".hip")


@dataclass(frozen=True)
class ShimSettings(Request):
    march: str
    device_compiler: str
    arch_flags: Tuple[str, ...]
    replace_archs: bool
    restore: Dict[str, str]
    """The variables that point at the shims, with their earlier values."""
    compilers: Tuple[str, ...]
    torch_include: str
    standard: int
    """The year of the C++ standard that this torch needs, such as 20."""
    project: str
    real: Dict[str, str]
    """The compiler behind each shim."""

    @staticmethod
    def installed() -> "ShimSettings":
        return ShimSettings.from_json((FOLDER / "settings.json").read_bytes())

    def cache(self) -> CompilerCache:
        # nvcc runs the host compiler itself, and must find the real one.
        return CompilerCache(self.compilers, WORKSPACE, CACHE_MOUNT, {**os.environ, **self.restore})


def install_shims(
    march: str,
    toolkit: Optional[Toolkit] = None,
    archs: Sequence[str] = (),
    *,
    replace_archs: bool = False,
    project: Optional[Path] = None,
) -> CompilerCache:
    """Point the environment at the shims. The cache that is returned counts what they compile.

    The files of `project` get narrow torch headers.
    """
    real = {FOLDER / "bin" / name: path for name, path in _compilers_on_path().items()}
    cached = [real[FOLDER / "bin/c++"]]
    changed = {"PATH": f"{FOLDER / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    for variable in ("CC", "CXX"):
        program, *options = without_launcher(shlex.split(os.environ.get(variable, ""))) or [""]
        path = shutil.which(program)
        if path:
            # Another compiler on PATH may have the same name, so this one's shim gets a folder of its own.
            shim = FOLDER / variable / Path(path).name
            real[shim], changed[variable] = path, shlex.join([str(shim), *options])
            cached.append(path)
    (FOLDER / "bin").mkdir(parents=True)
    if toolkit:
        real[FOLDER / "bin" / toolkit.compiler_name] = toolkit.compiler
        cached.append(toolkit.compiler)
        # torch runs the compiler in the toolkit's own folder, so the shims' folder poses as that.
        for entry in [*toolkit.home.iterdir(), *(toolkit.home / "bin").iterdir()]:
            link = FOLDER / entry.relative_to(toolkit.home)
            if entry.name != "bin" and link not in real:
                link.symlink_to(entry)
        changed[toolkit.home_variables[0]] = str(FOLDER)
    torch = package_folder("torch")
    assert torch
    settings = ShimSettings(
        march=march,
        device_compiler=toolkit.compiler if toolkit else "",
        arch_flags=tuple(toolkit.arch_flags(archs)) if toolkit else (),
        replace_archs=replace_archs,
        restore={name: os.environ[name] for name in changed},
        compilers=tuple(cached),
        torch_include=str(torch / "include"),
        standard=standard_of(torch),
        project=str(project or ""),
        real={str(shim): path for shim, path in real.items()},
    )
    (FOLDER / "settings.json").write_text(settings.to_json())
    start = f"import sys; sys.path[0] = {str(WORKSPACE)!r}; from {__package__}.shim import main; main()"
    for shim, path in real.items():
        shim.parent.mkdir(exist_ok=True)
        shim.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-B", "-c", start, path])} "$@"\n')
        shim.chmod(0o755)
    os.environ.update(changed, TORCH_NO_COMPILER_WRAPPER="1")
    return settings.cache()


def _compilers_on_path() -> Dict[str, str]:
    """Find the usual host compilers, and those that this Python was built with, which setuptools runs."""
    pythons_own = [sysconfig.get_config_var(variable).partition(" ")[0] for variable in ("CC", "CXX")]
    found = {name: shutil.which(name) for name in (*_HOST_COMPILERS, *pythons_own) if "/" not in name}
    return {name: path for name, path in found.items() if path}


def standard_of(torch: Path) -> int:
    """Return the C++ standard that torch gives to an extension which names none."""
    source = (torch / "utils/cpp_extension.py").read_text(encoding="utf-8")
    return max(int(year) for year in re.findall(r"-std=c\+\+(\d\d)", source))


def _uses_torch(command: Sequence[str], settings: ShimSettings) -> bool:
    return any(settings.torch_include in word for word in command)


def _raised(argument: str, least: int) -> str:
    """Raise the standard that an argument names, if it is older than `least`."""
    named = _STANDARD.search(argument)
    if named and int(_DRAFTS.get(named[2], named[2])) < least:
        return argument.replace(named[0], f"{named[1]}{least}")
    return argument


def _with_standard(arguments: List[str], least: int) -> List[str]:
    # nvcc also takes the option and its value as two words.
    joined = re.sub(r"(^|\0)(--?std)\0", r"\1\2=", "\0".join(arguments)).split("\0")
    if not any(map(_STANDARD.search, joined)) and any(word.endswith(_CPP_SUFFIXES) for word in joined):
        return [*joined, f"-std=c++{least}"]
    return [_raised(argument, least) for argument in joined]


def without_native(command: List[str], march: str) -> List[str]:
    """Put the target's CPU in the place of the build machine's."""
    return [_NATIVE_CPU.sub(march, word).replace("-mtune=native", "-mtune=generic") for word in command]


def without_shims(command: List[str], settings: ShimSettings) -> List[str]:
    """Name the real compiler where a build has passed CC on, as torch does in nvcc's `-ccbin`."""
    parts = (word.rpartition("=") for word in command)
    return [option + equals + settings.real.get(value, value) for option, equals, value in parts]


def for_target(command: List[str], settings: ShimSettings, *, keeps_threads: bool = False) -> List[str]:
    """Set the target's CPU and archs. A flag that a package chose on purpose stays, for verification to judge."""
    compiler, *arguments = without_native(command, settings.march)
    if _uses_torch(arguments, settings):
        arguments = _with_standard(arguments, settings.standard)
    if compiler != settings.device_compiler:
        return [compiler, settings.march, *arguments, "-g0"]
    kept, archs = [], []
    remaining = iter(arguments)
    for argument in remaining:
        option = _ARCH_OPTION.fullmatch(argument)
        if option:
            archs += [argument] if option[2] else [argument, next(remaining, "")]
        elif argument in ("--threads", "-t"):
            # With many files, the jobs already fill the cores and the memory.
            threads = next(remaining, "")
            if keeps_threads:
                kept.append(f"--threads={threads}")
        elif argument != "-lineinfo":
            kept.append(argument)
    is_own_choice = archs and not settings.replace_archs and not any(flag.endswith("native") for flag in archs)
    return [compiler, *kept, *(archs if is_own_choice else settings.arch_flags)]


def job_for(asked: List[str], folder: Path, settings: ShimSettings, *, keeps_threads: bool = False) -> Job:
    """Turn the command that a build has asked for into the one to run."""
    command = for_target(asked, settings, keeps_threads=keeps_threads)
    output = Path(command[command.index("-o") + 1])
    sources = [word for word in command if word.endswith(_CPP_SUFFIXES) and (folder / word).is_file()]
    if not (settings.project and len(sources) == 1 and _uses_torch(command, settings)):
        return Job(output, folder / output, tuple(command), folder)
    if command[0] != settings.device_compiler:
        command.append(LAZY_COLLECTION)
    job = job_of(Path(sources[0]), output, command, Path(settings.project), folder)
    return narrowed(job, NarrowHeaders(Path(settings.torch_include)))


def main() -> None:
    settings = ShimSettings.installed()
    asked = without_shims(sys.argv[1:], settings)
    if not {"-c", "-o"} <= set(asked):
        os.execve(asked[0], without_native(asked, settings.march), {**os.environ, **settings.restore})
    if NOTES_VARIABLE in os.environ:
        with tempfile.NamedTemporaryFile("w", dir=os.environ[NOTES_VARIABLE], delete=False) as file:
            json.dump({"command": asked, "folder": str(Path.cwd())}, file)
        return
    job, cache = job_for(asked, Path.cwd(), settings), settings.cache()
    print(shlex.join(job.command), flush=True)
    result = cache.run(job.command)
    if needs_fallback(job, result):
        result = cache.run(job.fallback[0].command)
    print(result.stdout, end="", file=sys.stderr)
    sys.exit(result.returncode)
