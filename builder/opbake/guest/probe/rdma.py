"""Loading the RDMA libraries as NCCL and RCCL do, which needs no adapter."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from pathlib import Path
from typing import Any, Iterable

from .elf import constants_of, mapped_files

# NCCL's ibvsymbols.cc and mlx5dvsymbols.cc give a library up if one of these is missing. All others are optional.
_REQUIRED_VERBS = """
    get_device_list free_device_list get_device_name open_device close_device get_async_event ack_async_event
    query_device query_port query_gid query_qp alloc_pd dealloc_pd reg_mr dereg_mr create_cq destroy_cq create_qp
    modify_qp destroy_qp fork_init event_type_str
"""
_REQUIRED = {
    "libibverbs": {f"ibv_{name}": "IBVERBS_1.1" for name in _REQUIRED_VERBS.split()},
    "libmlx5": {"mlx5dv_is_supported": "MLX5_1.8"},
}
# What starts the names of each library's symbols, and of their versions.
_PREFIXES = {"libibverbs": ("ibv_", "IBVERBS_"), "libmlx5": ("mlx5dv_", "MLX5_"), "libionic": ("ionic_dv_", "IONIC_")}
_IN_WHEELS = ("nvidia/*/lib/libnccl.so*", "torch/lib/lib[nr]ccl.so*", "_rocm_sdk_*/lib/librccl.so*")


def _text_of(library: str) -> str:
    return constants_of(library).decode("latin-1")


def find_collectives() -> str:
    """Return the NCCL or RCCL that torch has loaded, or else the one in a wheel. Some torches have it built in."""
    loaded = mapped_files()
    candidates = [path for path in loaded if re.match(r"lib[nr]ccl\.so", Path(path).name)]
    candidates += [path for path in loaded if path.endswith("/libtorch_cuda.so") and "IBVERBS_1.1" in _text_of(path)]
    candidates += [str(path) for folder in sys.path for pattern in _IN_WHEELS for path in Path(folder).glob(pattern)]
    return candidates[0] if candidates else ""


def _load(names: Iterable[str]) -> ctypes.CDLL:
    """Load the first of these that loads. The error is that of a file which exists, if one does."""
    errors = {}
    for name in names:
        try:
            return ctypes.CDLL(name, os.RTLD_NOW)
        except OSError as error:
            errors[name] = str(error)
    damaged = [error for name, error in errors.items() if not error.startswith(f"{name}: cannot open")]
    raise OSError((damaged or list(errors.values()))[-1])


def _has(library: ctypes.CDLL, symbol: str, versions: Iterable[str]) -> bool:
    dlvsym = ctypes.CDLL("libdl.so.2").dlvsym
    dlvsym.restype, dlvsym.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p]
    return any(dlvsym(library._handle, symbol.encode(), version.encode()) for version in versions)


def _examine(stem: str, asker: str) -> dict[str, Any]:
    """Load a library, and look for those of its symbols that the text of NCCL or RCCL names."""
    names = [f"{stem}.so", f"{stem}.so.1"]
    if stem == "libibverbs" and "NCCL_IBVERBS_LIB" in asker and os.environ.get("NCCL_IBVERBS_LIB"):
        names.insert(0, os.environ["NCCL_IBVERBS_LIB"])
    try:
        library = _load(names)
    except OSError as error:
        return {"error": str(error)}
    if stem not in _PREFIXES:
        return {}
    symbol_prefix, version_prefix = _PREFIXES[stem]
    # The linker may keep a name only as the end of a longer string.
    required = {name: version for name, version in _REQUIRED.get(stem, {}).items() if f"{name}\0" in asker}
    optional = set(re.findall(rf"\0({symbol_prefix}\w+)(?=\0)", asker)) - required.keys()
    versions = set(re.findall(rf"({version_prefix}[\d.]+)\0", asker))
    return {
        "required": len(required),
        "missing": [f"{name}@{version}" for name, version in required.items() if not _has(library, name, [version])],
        "missing_optional": sorted(
            name for name in optional if not (hasattr(library, name) or _has(library, name, versions))
        ),
    }


def _providers() -> dict[str, str]:
    """Load each provider that libibverbs is set up with, as it would for an adapter. Return the error of each."""
    verbs = "".join(_text_of(path) for path in mapped_files() if Path(path).name.startswith("libibverbs"))
    # Its folders and the suffix of its providers are compiled into it.
    patterns = re.findall(r"([ -~]*lib)%s(-rdmav\d+\.so)\0", verbs)
    if not patterns:
        return {}
    folders = set(re.findall(r"(/[ -~]*libibverbs\.d)\0", verbs))
    names = re.findall("[^:;]+", os.environ.get("RDMAV_DRIVERS") or os.environ.get("IBV_DRIVERS", ""))
    for file in (file for folder in folders for file in Path(folder).glob("*")):
        if file.is_file() and os.access(file, os.R_OK):
            names += re.findall(r"^[ \t]*driver[ \t]+(\S+)", file.read_text(errors="replace"), re.MULTILINE)
    errors = {}
    for name in sorted(names):
        short_name = re.sub("^/.*/lib", "", name)
        try:
            _load(name + suffix if name.startswith("/") else start + name + suffix for start, suffix in patterns)
            errors[short_name] = ""
        except OSError as error:
            errors[short_name] = str(error)
    return errors


def examine_rdma() -> dict[str, Any]:
    collectives = find_collectives()
    asker = _text_of(collectives) if collectives else ""
    stems = dict.fromkeys(["libibverbs", "librdmacm", *(stem for stem in _PREFIXES if f"{stem}.so" in asker)])
    libraries = {stem: _examine(stem, asker) for stem in stems}
    return {"collectives": collectives, "libraries": libraries, "providers": _providers()}
