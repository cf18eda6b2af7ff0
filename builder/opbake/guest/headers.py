"""Headers and libraries that a build needs, and whether a compiler can really use them."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Iterable, NamedTuple, Sequence


class Header(NamedTuple):
    header: str
    apt: str
    dnf: str
    library: str = ""
    runtime: tuple[str, ...] = ()
    """What the final image needs, in the notation of `system.sh`."""

    @property
    def package(self) -> str:
        return self.dnf if shutil.which("rpm") and not shutil.which("apt-get") else self.apt


_PYTHON = "python{}.{}".format(*sys.version_info)
PYTHON_HEADERS = Header("Python.h", f"{_PYTHON}-dev", f"{_PYTHON}-devel")
SYSTEM_LIBRARIES = {
    "aio": Header("libaio.h", "libaio-dev", "libaio-devel", "aio", ("apt:libaio1t64|libaio1", "dnf:libaio")),
}


def host_compiler() -> list[str]:
    """Return the compiler that torch will use. An activated conda environment names its own."""
    return shlex.split(os.environ.get("CXX") or "c++")


def without_launcher(command: Sequence[str]) -> list[str]:
    """Return the compiler and its options, from a CC or CXX such as `ccache g++ -m64`."""
    programs = list(itertools.takewhile(lambda word: not word.startswith(("-", "@")), command))
    return [*programs[-1:], *command[len(programs) :]]


def try_compiler(command: Sequence[str], source: str, suffix: str = ".cpp") -> subprocess.CompletedProcess[str]:
    """Run a compiler on a scratch file; its two output streams come back as `stdout`."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, f"trial{suffix}").write_text(source)
        full = [*command, f"trial{suffix}"]
        try:
            return subprocess.run(full, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        except OSError as error:
            return subprocess.CompletedProcess(full, 127, str(error))


def missing_headers(compiler: Sequence[str], needs: Iterable[Header]) -> list[Header]:
    """Ask the compiler, not the disk: a header can be where no compiler looks."""
    wanted = list(needs)
    source = "".join(f"#if __has_include(<{n.header}>)\nfound_{i}\n#endif\n" for i, n in enumerate(wanted))
    found = re.findall(r"^found_(\d+)$", try_compiler([*compiler, "-E"], source).stdout, re.MULTILINE)
    return [need for index, need in enumerate(wanted) if str(index) not in found]


def missing_libraries(folders: Iterable[Path], needs: Iterable[Header]) -> list[Header]:
    linker = [*host_compiler(), "-shared", *(f"-L{folder}" for folder in folders)]
    return [n for n in needs if n.library and try_compiler([*linker, f"-l{n.library}"], "").returncode != 0]


def missing_on_host(needs: Iterable[Header]) -> list[Header]:
    wanted = list(needs)
    headers = missing_headers([*host_compiler(), f"-I{sysconfig.get_path('include')}"], wanted)
    return list(dict.fromkeys(headers + missing_libraries([], wanted)))


def describe(missing: Sequence[Header]) -> str:
    return ", ".join(f"{need.header} ({need.package})" for need in missing)
