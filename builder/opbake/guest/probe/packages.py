"""Whether the image's other Python packages import, and find their native libraries."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.metadata
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, Callable, Iterator

from ..protocol import BASE_PACKAGES, Request, canonical_name

Ask = Callable[[Callable[[], Any]], "dict[str, Any]"]

# An image that nobody described can hold hundreds of packages.
MOST_UNASKED = 40
_CHECKED_ELSEWHERE = re.compile(r"torch|deepspeed|pip|setuptools|wheel|(nvidia|rocm-sdk)-.*")
# Wheels often ship these by mistake, and nothing imports them.
_STRAY_MODULES = re.compile(
    r"_.*|tests?|testing|docs?|examples?|samples?|benchmarks?|scripts|tools|build|setup|conftest"
)
_LIBRARY = re.compile(r".*\.so(\.\d+)*")
_LOADER = "/lib64/ld-linux-x86-64.so.2"


class Distribution:
    def __init__(self, installed: importlib.metadata.Distribution) -> None:
        self._installed = installed
        self.version = installed.version
        self.requires = installed.requires or []

    @property
    def files(self) -> list[PurePosixPath]:
        # `Distribution.files` would ask the disk about each of them.
        lines = (self._installed.read_text("RECORD") or "").splitlines()
        return [PurePosixPath(line.rsplit(",", 2)[0].strip('"')) for line in lines]

    def locate(self, file: PurePosixPath) -> str:
        return str(self._installed.locate_file(str(file)))

    def top_level_modules(self) -> list[str]:
        """Under a namespace such as `google`, the first real packages."""
        files = self.files
        packages = {file.parent for file in files if file.name == "__init__.py"}
        outermost = [each for each in packages if not packages.intersection(each.parents)]
        loose = [file for file in files if len(file.parts) == 1 and (file.suffix == ".py" or _is_module(file))]
        names = {*(".".join(each.parts) for each in outermost), *map(_module_name, loose)}
        importable = (name for name in names if all(part.isidentifier() for part in name.split(".")))
        return sorted(name for name in importable if not any(map(_STRAY_MODULES.fullmatch, name.split("."))))

    def libraries(self) -> list[PurePosixPath]:
        return [file for file in self.files if _LIBRARY.fullmatch(file.name)]


def _is_module(file: PurePosixPath) -> bool:
    own_tag, *_ = importlib.machinery.EXTENSION_SUFFIXES
    is_untagged = file.suffixes == [".so"] and not file.name.startswith("lib")
    return is_untagged or file.name.endswith((own_tag, ".abi3.so"))


def _module_name(file: PurePosixPath) -> str:
    return ".".join([*file.parent.parts, file.name.split(".")[0]])


def installed_distributions() -> dict[str, Distribution]:
    """Of two with one name, the first on the path is the one that gets imported."""
    found = [(each.metadata.get("Name"), each) for each in importlib.metadata.distributions()]  # type: ignore[attr-defined]
    return {canonical_name(name): Distribution(each) for name, each in reversed(found) if name and each.version}


def _unasked(installed: dict[str, Distribution], known: set[str]) -> Iterator[str]:
    """Those that somebody installed for their own sake, as nothing requires them."""
    always = (text for each in installed.values() for text in each.requires if "extra" not in text.partition(";")[2])
    required = {canonical_name(re.split(r"[^\w.-]", text)[0]) for text in always}
    return (name for name in sorted(installed.keys() - required - known) if not _CHECKED_ELSEWHERE.fullmatch(name))


def _unresolved(path: str) -> list[str]:
    """The loader lists them all and runs no code, where loading would stop at the first."""
    trace = subprocess.run([_LOADER, path], env={**os.environ, "LD_TRACE_LOADED_OBJECTS": "1"}, capture_output=True)
    return sorted(set(re.findall(r"(\S+) => not found", trace.stdout.decode(errors="replace"))))


def _is_shipped(soname: str, shipped: set[str]) -> bool:
    """Python code loads one package's libraries for another, as torch does with NVIDIA's and AMD's."""
    # torch's ROCm wheel has libamdhip64.so.7 under the name libamdhip64.so.
    return soname in shipped or re.sub(r"(?<=\.so)[.\d]+$", "", soname) in shipped


def _import(name: str, compiled: list[str], ask: Ask) -> dict[str, Any]:
    file = getattr(importlib.import_module(name), "__file__", None) or ""
    children = [each for each in compiled if each.rpartition(".")[0] == name and each not in sys.modules]
    errors = ask(partial(_import_compiled, children)).get("value") if children else None
    return {"file": file, "compiled_errors": errors or {}}


def _import_compiled(names: list[str]) -> dict[str, str]:
    """A package may load these only on first use, as mpi4py does. Returns the errors."""
    errors = {}
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            errors[name] = f"{type(error).__name__}: {error}"[:1000]
    return errors


def _examine(distribution: Distribution, modules: list[str], shipped: set[str], ask: Ask) -> dict[str, Any]:
    libraries = distribution.libraries()
    compiled = sorted({_module_name(file) for file in libraries if _is_module(file)})
    imports = {name: ask(partial(_import, name, compiled, ask)) for name in modules}
    lazy: dict[str, str] = {}
    for answer in imports.values():
        if answer["status"] == "ok":
            lazy.update(answer["value"]["compiled_errors"])
            answer["value"] = answer["value"]["file"]
    native = [
        {
            "path": distribution.locate(file),
            "module": _module_name(file) if _is_module(file) else "",
            "missing": [name for name in _unresolved(distribution.locate(file)) if not _is_shipped(name, shipped)],
        }
        for file in (libraries if Path(_LOADER).exists() else ())
    ]
    return {"imports": imports, "compiled_errors": lazy, "libraries": native}


def examine_packages(request: Request, ask: Ask) -> dict[str, Any]:
    """`request["packages"]` maps each name that was asked for to its modules, or to none for its own."""
    os.environ["MPI4PY_RC_INITIALIZE"] = "0"
    # A script that is installed as a module may read these.
    del sys.argv[1:]
    installed, asked = installed_distributions(), request["packages"]
    base = dict(line.split() for line in BASE_PACKAGES.read_text().splitlines()) if BASE_PACKAGES.exists() else {}
    inherited = {name for name, each in installed.items() if base.get(name) == each.version}
    unasked = list(_unasked(installed, {*asked, *inherited}))
    chosen = [*(name for name in asked if name in installed), *unasked[:MOST_UNASKED]]
    shipped = {file.name for each in installed.values() for file in each.libraries()} if chosen else set()
    return {
        "installed": {
            name: {"version": each.version, "requires": "\n".join(each.requires), "inherited": name in inherited}
            for name, each in installed.items()
        },
        "examined": {
            name: _examine(installed[name], asked.get(name) or installed[name].top_level_modules(), shipped, ask)
            for name in chosen
        },
        "left_out": len(unasked[MOST_UNASKED:]),
    }
