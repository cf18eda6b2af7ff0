"""Whether the image's other Python packages import, and find their native libraries."""

from __future__ import annotations

import csv
import importlib
import importlib.machinery
import importlib.metadata
import os
import re
import sys
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, Callable, Iterator, Mapping, Sequence

from ..protocol import BASE_PACKAGES, FIXED_TIME, canonical_name, name_in
from .device_code import has_device_code
from .elf import processor_of, unresolved

Ask = Callable[[Callable[[], Any]], "dict[str, Any]"]

# An image that nobody described can hold hundreds of packages.
MOST_UNASKED = 40
_CHECKED_ELSEWHERE = re.compile(r"torch|deepspeed|pip|setuptools|wheel|(nvidia|rocm-sdk)-.*")
# Wheels often ship these by mistake, and nothing imports them.
_STRAY_MODULES = re.compile(
    r"_.*|tests?|testing|docs?|examples?|samples?|benchmarks?|scripts|tools|build|setup|conftest"
)
_LIBRARY = re.compile(r".*\.so(\.\d+)*")


class Distribution:
    def __init__(self, installed: importlib.metadata.Distribution) -> None:
        self._installed = installed
        self.metadata = installed.metadata
        self.version = installed.version
        self.requires = installed.requires or []

    @cached_property
    def _rows(self) -> list[list[str]]:
        # `Distribution.files` would ask the disk about each of them.
        return [
            [*row, "", ""][:3] for row in csv.reader((self._installed.read_text("RECORD") or "").splitlines()) if row
        ]

    @property
    def files(self) -> list[PurePosixPath]:
        return [PurePosixPath(name) for name, _, _ in self._rows]

    @cached_property
    def recorded(self) -> dict[Path, tuple[str, str]]:
        """The hash and size with which each source file and library was shipped. Either may be empty."""
        folder = Path(self.locate(PurePosixPath()))
        code = (row for row in self._rows if row[0].endswith(".py") or _LIBRARY.fullmatch(row[0]))
        return {folder / name: (digest, size) for name, digest, size in code}

    @cached_property
    def modules(self) -> dict[str, Path]:
        """The file of each module, by its dotted name."""
        folder = Path(self.locate(PurePosixPath()))
        files = (PurePosixPath(name) for name, _, _ in self._rows if name.endswith((".py", ".so")))
        modules = {_module_name(file): folder / file for file in files if file.suffix == ".py" or _is_module(file)}
        return {re.sub(r"\.__init__$", "", name): path for name, path in modules.items() if not name.startswith(".")}

    @cached_property
    def module_names(self) -> dict[Path, str]:
        return {path: name for name, path in self.modules.items()}

    @property
    def entry_points(self) -> list[str]:
        """The dotted name that each of its commands and plugins calls."""
        return [entry.value.partition("[")[0].strip().replace(":", ".") for entry in self._installed.entry_points]

    @cached_property
    def required_names(self) -> set[str]:
        """The packages that it requires, with any extra."""
        return set(map(name_in, self.requires))

    @property
    def is_installed_by_opbake(self) -> bool:
        """Tell by the time of its RECORD, which only opbake's install step sets."""
        records = [file for file in self.files if len(file.parts) == 2 and file.match("*.dist-info/RECORD")]
        paths = [Path(self.locate(record)) for record in records]
        return any(path.exists() and path.stat().st_mtime == FIXED_TIME for path in paths)

    def locate(self, file: PurePosixPath) -> str:
        return str(self._installed.locate_file(str(file)))

    def top_level_modules(self) -> list[str]:
        """List what to import. Under a namespace such as `google`, these are the first real packages."""
        files = self.files
        packages = {file.parent for file in files if file.name == "__init__.py"}
        outermost = [package for package in packages if not packages.intersection(package.parents)]
        loose = [file for file in files if len(file.parts) == 1 and (file.suffix == ".py" or _is_module(file))]
        names = {*(".".join(package.parts) for package in outermost), *map(_module_name, loose)}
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
    """Find the packages by name. Of two with one name, the first on the path is the one that gets imported."""
    found: dict[str, Distribution] = {}
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        if "Name" in metadata and "Version" in metadata:
            found.setdefault(canonical_name(metadata["Name"]), Distribution(distribution))
    return found


def _unasked(installed: dict[str, Distribution], known: set[str]) -> Iterator[str]:
    """List the packages that somebody installed for their own sake, as nothing requires them."""
    requirements = [text for package in installed.values() for text in package.requires]
    without_extras = [text for text in requirements if "extra" not in text.partition(";")[2]]
    required = set(map(name_in, without_extras))
    return (name for name in sorted(installed.keys() - required - known) if not _CHECKED_ELSEWHERE.fullmatch(name))


def _is_shipped(soname: str, shipped: set[str]) -> bool:
    """Tell whether a package has this library. Python code may load it for another, as torch does with NVIDIA's."""
    # torch's ROCm wheel has libamdhip64.so.7 under the name libamdhip64.so.
    return soname in shipped or re.sub(r"(?<=\.so)[.\d]+$", "", soname) in shipped


def _import(name: str, compiled: list[str], ask: Ask) -> dict[str, Any]:
    file = getattr(importlib.import_module(name), "__file__", None) or ""
    children = [child for child in compiled if child.rpartition(".")[0] == name and child not in sys.modules]
    errors = ask(partial(_import_compiled, children)).get("value") if children else None
    return {"file": file, "compiled_errors": errors or {}}


def _import_compiled(names: list[str]) -> dict[str, str]:
    """Import modules that a package may load only on first use, as mpi4py does, and return the errors."""
    errors = {}
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:
            errors[name] = f"{type(error).__name__}: {error}"[:1000]
    return errors


def _examine(distribution: Distribution, modules: Sequence[str], shipped: set[str], ask: Ask) -> dict[str, Any]:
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
            "missing": [name for name in unresolved(distribution.locate(file)) if not _is_shipped(name, shipped)],
            "processor": processor_of(distribution.locate(file)),
            "has_device_code": has_device_code(distribution.locate(file)),
        }
        for file in libraries
    ]
    return {"imports": imports, "compiled_errors": lazy, "libraries": native}


def examine_packages(asked: Mapping[str, Sequence[str]], ask: Ask) -> dict[str, Any]:
    """List every package's requirements, and import those that were asked for or that nothing requires."""
    os.environ["MPI4PY_RC_INITIALIZE"] = "0"
    # A script that is installed as a module may read these.
    del sys.argv[1:]
    installed = installed_distributions()
    base = dict(line.split() for line in BASE_PACKAGES.read_text().splitlines()) if BASE_PACKAGES.exists() else {}
    inherited = {name for name, package in installed.items() if base.get(name) == package.version}
    unasked = list(_unasked(installed, {*asked, *inherited}))
    chosen = [*(name for name in asked if name in installed), *unasked[:MOST_UNASKED]]
    shipped = {file.name for package in installed.values() for file in package.libraries()} if chosen else set()
    return {
        "installed": {
            name: {"version": package.version, "requires": "\n".join(package.requires), "inherited": name in inherited}
            for name, package in installed.items()
        },
        "examined": {
            name: _examine(installed[name], asked.get(name) or installed[name].top_level_modules(), shipped, ask)
            for name in chosen
        },
        "left_out": len(unasked[MOST_UNASKED:]),
    }
