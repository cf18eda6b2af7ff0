"""Finding a toolkit wherever it is installed, and testing what it can compile."""

from __future__ import annotations

import glob
import os
import re
import shutil
import site
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

from ..headers import Header, host_compiler, missing_headers, missing_libraries, try_compiler

_CONDA_ROOTS = ("/opt/*conda*", "/opt/miniforge*", "~/*conda*", "~/.conda", "~/miniforge*", "~/micromamba")


class Toolkit(ABC):
    title: str
    compiler_name: str
    compiler_package: str
    home_variables: tuple[str, ...]
    usual_homes: tuple[str, ...]
    wheel_homes: tuple[str, ...]
    """Relative to site-packages."""
    version_pattern: str

    def __init__(self, home: Path, version: str) -> None:
        self.home = home
        self.version = version

    @classmethod
    def find_all(cls, site_packages: Sequence[str] = ()) -> list[Toolkit]:
        """List the toolkits whose compiler runs. Those that torch would try come first."""
        found: dict[Path, Toolkit] = {}
        for home in cls._candidates(site_packages or site.getsitepackages()):
            compiler = home / "bin" / cls.compiler_name
            if cls._is_compiler(compiler) and compiler.resolve() not in found:
                version = cls._version_of(compiler)
                if version:
                    found[compiler.resolve()] = cls(home, version)
        return list(found.values())

    @classmethod
    def _candidates(cls, site_packages: Sequence[str]) -> Iterator[Path]:
        yield from (Path(os.environ[name]) for name in cls.home_variables if os.environ.get(name))
        on_path = shutil.which(cls.compiler_name)
        if on_path:
            yield Path(on_path).resolve().parent.parent
        patterns = [*cls.usual_homes, os.environ.get("CONDA_PREFIX", "")]
        patterns += [root + below for root in _CONDA_ROOTS for below in ("", "/envs/*")]
        patterns += [f"{folder}/{home}" for folder in site_packages for home in cls.wheel_homes]
        for pattern in patterns:
            yield from map(Path, sorted(glob.glob(os.path.expanduser(pattern))))  # noqa: PTH111, PTH207

    @classmethod
    def _is_compiler(cls, path: Path) -> bool:
        return os.access(path, os.X_OK)

    @classmethod
    def _version_of(cls, compiler: Path) -> str:
        try:
            answer = subprocess.run([str(compiler), "--version"], capture_output=True, text=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired):
            return ""
        match = re.search(cls.version_pattern, answer.stdout)
        return match.group(1) if match else ""

    @property
    def compiler(self) -> str:
        return str(self.home / "bin" / self.compiler_name)

    def missing_headers(self, libraries: Iterable[str] = ()) -> list[Header]:
        """List what this toolkit lacks for torch's headers, and for the ops that link `libraries`."""
        # The host compiler reads these headers too, and starts far sooner than the device's.
        compiler = [*host_compiler(), *(f"-I{folder}" for folder in self.include_folders())]
        return missing_headers(compiler, self.needs(set(libraries)))

    def missing(self, libraries: Iterable[str] = ()) -> list[Header]:
        unlinkable = missing_libraries(self.library_folders(), self.needs(set(libraries)))
        return list(dict.fromkeys(self.missing_headers(libraries) + unlinkable))

    def unlinkable_libraries(self) -> dict[str, Path]:
        """Wheels hold `libcudart.so.13`, but not the `libcudart.so` that a linker looks for."""
        wanted = [f"lib{need.library}.so" for need in self.needs({"cufile"}) if need.library]
        return {
            name: path
            for folder in self.library_folders()
            for name in wanted
            for path in sorted(folder.glob(f"{name}.*"))
            if not (folder / name).exists()
        }

    def compile_error(self, archs: Sequence[str]) -> str:
        """Why an empty kernel does not compile for `archs`; empty if it does."""
        result = try_compiler([self.compiler, *self.arch_flags(archs), "-c"], self.empty_kernel(), ".cu")
        if result.returncode == 0:
            return ""
        lines = result.stdout.strip().splitlines() or [f"exit status {result.returncode}"]
        return next((line for line in lines if re.search("error|fatal", line)), lines[-1]).strip()

    def empty_kernel(self) -> str:
        return "__global__ void kernel() {}\n"

    def include_folders(self) -> list[Path]:
        return [self.home / "include"]

    def library_folders(self) -> list[Path]:
        return [self.home / "lib"]

    def exports(self) -> dict[str, str]:
        """Return the variables that make torch and DeepSpeed use this toolkit."""
        return {self.home_variables[0]: str(self.home)}

    @property
    def is_packed(self) -> bool:
        """Its development files are still in an archive, which `completed` unpacks into the Python environment."""
        return False

    def completed(self, workspace: Path) -> Toolkit:
        """Return this toolkit ready for a build, with the links and stubs that it lacks under `workspace`."""
        return self

    @abstractmethod
    def needs(self, libraries: set[str]) -> list[Header]: ...

    @abstractmethod
    def arch_flags(self, archs: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def set_archs(self, builders: Any, archs: Sequence[str]) -> None:
        """Make DeepSpeed's `op_builder.builder` compile for `archs`, not for this machine's card."""
