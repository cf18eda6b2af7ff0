"""Finding code that is installed, and that an import would not get: it was overwritten, or something hides it."""

from __future__ import annotations

import base64
import functools
import hashlib
import os
import pkgutil
import re
import sys
from collections import defaultdict
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, Collection, Iterator, Mapping

from ..protocol import VENDOR_TRITON
from .distributions import Distribution
from .imports import is_for_import, is_within, main_modules, names_defined, taken_from

Installed = Mapping[str, Distribution]

_CORE = ("torch", "triton", "deepspeed")
# These are there to be replaced.
_HOOKS = ("sitecustomize", "usercustomize", "__main__")
_NAMESPACE_NAMES = {"__path__", "pkgutil", "extend_path", "pkg_resources", "declare_namespace"}


def _is_triton(name: str) -> bool:
    return bool(re.fullmatch(f"triton|{VENDOR_TRITON}", name))


def _needed_by(name: str, installed: Installed, asked: Collection[str], *, is_library: bool = False) -> str:
    """Name a package that must work, and that is this one, or requires and uses it."""
    if name in asked:
        return name
    # No import shows who loads a native library. torch loads all those that it requires.
    important = () if is_library else asked
    seen, pending = {name}, [name]
    while pending:
        required = pending.pop()
        if required in important or required in _CORE or _is_triton(required):
            return required
        for user in sorted(installed.keys() - seen):
            package = installed[user]
            if required not in package.required_names:
                continue
            if is_library or any(taken_from(package, top) for top in main_modules(installed[required])):
                seen.add(user)
                pending.append(user)
    return ""


@functools.lru_cache(maxsize=None)
def _digests(path: Path, algorithm: str) -> tuple[str, str]:
    """Hash a file, and spell the result in both ways in which RECORD files do."""
    hashed = hashlib.new(algorithm, path.read_bytes())
    return base64.urlsafe_b64encode(hashed.digest()).decode().rstrip("="), hashed.hexdigest()


def _is_as_shipped(path: Path, package: Distribution) -> bool:
    algorithm, _, digest = package.recorded[path][0].partition("=")
    return algorithm.startswith("sha") and digest.rstrip("=") in _digests(path, algorithm)


def _names_taken(package: Distribution, module: str) -> set[str]:
    """List the names that a package takes from the module's own file, which leaves out its submodules."""
    taken = taken_from(package, module.partition(".")[0])
    names = {name[len(module) + 1 :].partition(".")[0] for name in taken if is_within(name, module)}
    return {name for name in names if name and f"{module}.{name}" not in package.modules}


def _needs_file(name: str, package: Distribution, module: str) -> bool:
    top, path = module.partition(".")[0], package.modules[module]
    # Packages that share a namespace each bring its __init__.py, which holds no code of theirs.
    has_submodules = any(other.startswith(f"{module}.") for other in package.modules)
    is_namespace = has_submodules and module.replace("_", "-") != name and names_defined(path) <= _NAMESPACE_NAMES
    if top in main_modules(package) and is_for_import(module) and not is_namespace:
        return True
    is_imported_whole = module in taken_from(package, top) and not is_namespace
    return is_imported_whole or bool(_names_taken(package, module))


def _has_lost(name: str, owners: Installed, path: Path, module: str) -> bool:
    """Tell whether another package's file has replaced one that this package needs. A library is no `module`."""
    package = owners[name]
    own_hash, size = package.recorded[path]
    if not own_hash:
        # Its RECORD does not say what it shipped, so only a name that is gone can show the loss.
        if path.suffix != ".py" or not module or names_defined(path) & {"*", "__getattr__"}:
            return False
        return any(not re.match(r"\*|__", lost) for lost in _names_taken(package, module) - names_defined(path))
    # A file that is no package's has been patched on purpose.
    if (
        size == "0"
        or _is_as_shipped(path, package)
        or not any(_is_as_shipped(path, other) for other in owners.values())
    ):
        return False
    return _needs_file(name, package, module) if module else path.suffix != ".py"


def _losses(installed: Installed) -> Iterator[tuple[str, Path, set[str]]]:
    """Yield each package that has lost a file, with the file and the packages that may have displaced it."""
    shipped_by: dict[Path, dict[str, Distribution]] = defaultdict(dict)
    for name, package in installed.items():
        for path in package.recorded:
            shipped_by[path][name] = package
    package_folders = {f"{path.parent}.py": owners for path, owners in shipped_by.items() if path.name == "__init__.py"}
    for path, owners in shipped_by.items():
        # An import finds utils/__init__.py before utils.py.
        displacers = package_folders.get(str(path), {}).keys() - owners.keys()
        # The `packages` check reports two Tritons.
        if len(owners) + len(displacers) == 1 or all(map(_is_triton, owners)) or not os.access(path, os.R_OK):
            continue
        for name, package in sorted(owners.items()):
            module = package.module_names.get(path, "")
            if displacers and module and _needs_file(name, package, module):
                yield name, path, displacers
            elif len(owners) > 1 and _has_lost(name, owners, path, module):
                yield name, path, owners.keys() - {name}


def overwritten(installed: Installed, asked: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield one module, and one library, that each package has lost to another."""
    losses = {
        (name, path not in installed[name].module_names): (path, others) for name, path, others in _losses(installed)
    }
    for (name, is_library), (path, others) in losses.items():
        yield {
            "path": str(path),
            "package": name,
            "others": sorted(others),
            "brought_by": sorted(user for user, package in installed.items() if others & package.required_names),
            "needed_by": _needed_by(name, installed, asked, is_library=is_library),
        }


def _find_without(module: str, folders: Collection[Path]) -> ModuleSpec | None:
    """Find a module as an import would if these folders were not on the path."""
    search_path = [entry for entry in sys.path if Path(entry).resolve() not in folders]
    specs = (finder.find_spec(module, search_path if finder is PathFinder else None) for finder in sys.meta_path)
    return next(filter(None, specs), None)


def _contents(file: Path) -> set[str]:
    children = pkgutil.iter_modules([str(file.parent)]) if file.name == "__init__.py" else ()
    return names_defined(file) | {child.name for child in children}


def _is_copy(file: Path, original: Path) -> bool:
    """Tell whether it has most of what the original has, as a project's source has beside its installed wheel."""
    contents = _contents(original)
    return 2 * len(contents & _contents(file)) > len(contents) or (not contents and original.suffix == ".py")


def _hidden_from(module: str, real: Path, installed: Installed, asked: Collection[str]) -> str:
    for name, package in installed.items():
        if package.modules.get(module) == real and (module in main_modules(package) or taken_from(package, module)):
            return _needed_by(name, installed, asked)
    return ""


def hidden(installed: Installed, asked: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield each module in the working folder or on PYTHONPATH that comes before another of its name."""
    entries = [".", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    folders = list(dict.fromkeys(Path(entry).resolve() for entry in entries))
    for position, folder in enumerate(folders):
        for module in sorted({found.name for found in pkgutil.iter_modules([str(folder)])}.difference(_HOOKS)):
            first = PathFinder.find_spec(module, [str(folder)])
            real = _find_without(module, folders[: position + 1])
            if not (first and first.origin and real and real.origin and real.has_location):
                continue
            file, original = Path(first.origin), Path(real.origin)
            is_installed = any(package.modules.get(module) == file for package in installed.values())
            if is_installed or file.resolve() == original.resolve():
                continue
            # A second DeepSpeed has most of the first one's modules, and none of its ops.
            if module in _CORE:
                yield {"module": module, "path": str(file), "real": str(original), "needed_by": module}
            elif not _is_copy(file, original):
                needed_by = _hidden_from(module, original, installed, asked)
                yield {"module": module, "path": str(file), "real": str(original), "needed_by": needed_by}
