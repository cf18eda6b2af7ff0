"""Finding the code among what git ignores. An image without it would get its tag, and then fail on an import."""

import itertools
import os
import re
from pathlib import Path

_CODE = re.compile(r".*\.(py|pyx|pxd|so|c|cc|cpp|cu|cuh|h|hpp)|.*_pb2\w*\.pyi")
# What a build or a training run leaves behind, and no image needs.
_LEFTOVERS = re.compile(r".*\.(cpython-[\w-]+|abi3)\.so|zero_to_fp32\.py")
# protoc and the tools that write a version put no secret in their files.
_GENERATED = re.compile(r".*_pb2(_grpc)?\.pyi?|_*version_*\.py")
# A folder of data may hold millions of files. Code lies near the top.
_MOST_FOLDERS_SEARCHED = 500


def is_project(folder: Path) -> bool:
    return (folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file()


def is_environment(folder: Path) -> bool:
    # Unlike Path.exists, this does not fail on a folder that only another user may read.
    return any(os.access(folder / name, os.F_OK) for name in ("pyvenv.cfg", "conda-meta"))


def code_in(path: Path) -> list[Path]:
    """List the code in an ignored file or folder. Only folders that Python could import are searched."""
    if path.is_symlink() or not path.is_dir():
        return [path] if _is_code(path.parent, path.name) else []
    if not _may_hold_code(path):
        return []
    found = []
    for parent, folders, files in itertools.islice(os.walk(path), _MOST_FOLDERS_SEARCHED):
        folders[:] = sorted(name for name in folders if _may_hold_code(Path(parent, name)))
        found += [Path(parent, name) for name in sorted(files) if _is_code(Path(parent), name)]
    return found


def is_harmless(code: Path) -> bool:
    """Tell whether ignored code can be copied without asking."""
    return code.is_file() and (bool(_GENERATED.fullmatch(code.name)) or code.stat().st_size == 0)


def _is_code(folder: Path, name: str) -> bool:
    if not _CODE.fullmatch(name) or _LEFTOVERS.fullmatch(name):
        return False
    from_cython = name.endswith((".c", ".cpp")) and (folder / name).with_suffix(".pyx").exists()
    return not from_cython


def _may_hold_code(folder: Path) -> bool:
    is_build_output = folder.name in ("build", "dist") and is_project(folder.parent)
    is_foreign = folder.name == "node_modules" or is_environment(folder)
    return folder.name.isidentifier() and not (is_build_output or is_foreign)
