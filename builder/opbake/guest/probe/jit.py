"""Whether an op that was left to JIT could even be compiled here."""

from __future__ import annotations

import shutil
import sysconfig
from pathlib import Path
from typing import Iterable

from ..headers import PYTHON_HEADERS, SYSTEM_LIBRARIES, describe, missing_on_host
from ..toolkits import TOOLKITS


def _toolkit_lacks(kind: str, version: str, libraries: set[str], has_compiler: bool) -> list[str]:
    toolkit = next(iter(TOOLKITS[kind].find_all()), None)
    if toolkit is None:
        return [TOOLKITS[kind].compiler_name]
    if toolkit.version.split(".")[0] != version.split(".")[0]:
        return [f"{toolkit.title} {version} (it has {toolkit.version})"]
    if not has_compiler:
        return []
    missing = toolkit.missing(libraries)
    if missing:
        return [describe(missing)]
    error = toolkit.compile_error([])
    return [f"a working {toolkit.compiler_name} ({error})"] if error else []


def what_jit_lacks(toolkits: dict[str, str], libraries: Iterable[str]) -> list[str]:
    """List the missing tools and headers. `toolkits` is empty for an op that needs no device compiler."""
    linked, has_compiler = set(libraries), bool(shutil.which("c++"))
    lacks = [] if shutil.which("ninja") else ["ninja on PATH"]
    if has_compiler:
        missing = missing_on_host([PYTHON_HEADERS, *(n for name, n in SYSTEM_LIBRARIES.items() if name in linked)])
    else:
        lacks.append("a C++ compiler")
        missing = [] if has_python_headers() else [PYTHON_HEADERS]
    if missing:
        lacks.append(describe(missing))
    for kind, version in toolkits.items():
        lacks += _toolkit_lacks(kind, version, linked, has_compiler)
    return lacks


def has_python_headers() -> bool:
    return Path(sysconfig.get_path("include"), PYTHON_HEADERS.header).is_file()
