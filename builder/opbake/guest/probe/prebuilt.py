"""Loading an op the way DeepSpeed does, with no way left to compile it."""

from __future__ import annotations

import ctypes
import errno
import importlib.machinery
import os
import sys
import types
from pathlib import Path
from typing import Any, NoReturn

from ..versions import package_folder
from .sending import parts


class JitAttempted(Exception):
    pass


def _refuse_jit(*arguments: object, **options: object) -> NoReturn:
    raise JitAttempted("DeepSpeed would compile it on first use")


def builder_of(op: str) -> Any:
    return importlib.import_module("deepspeed.ops.op_builder.all_ops").ALL_OPS.get(op)


def forbid_jit() -> None:
    from torch.utils import cpp_extension

    cpp_extension.load = cpp_extension.load_inline = _refuse_jit
    for builder in importlib.import_module("deepspeed.ops.op_builder.all_ops").ALL_OPS.values():
        ancestor: Any
        for ancestor in type(builder).__mro__:
            if "jit_load" in vars(ancestor):
                ancestor.jit_load = _refuse_jit


def read_library(op: str) -> dict[str, Any]:
    """Read the file that the op's module name leads to, for the host to inspect."""
    stem = Path(*builder_of(op).absolute_name().split(".")[1:])
    package = package_folder("deepspeed") or Path()
    for suffix in importlib.machinery.EXTENSION_SUFFIXES:
        path = package / f"{stem}{suffix}"
        if path.is_file():
            return {"path": str(path), "parts": list(parts(path, with_cpu_code=True))}
    return {"path": f"{package / stem}.*.so"}


def load(op: str) -> dict[str, Any]:
    # An unresolved symbol must fail now, not at the first call that needs it.
    sys.setdlopenflags((sys.getdlopenflags() & ~os.RTLD_LAZY) | os.RTLD_NOW)
    builder = builder_of(op)
    loaded = builder.load()
    # custom_collective returns a wrapper around its module.
    module = loaded if isinstance(loaded, types.ModuleType) else sys.modules.get(builder.absolute_name())
    return {"path": getattr(module, "__file__", ""), "names": dir(module)}


def would_hang(library: str, io_pgetevents: int) -> bool:
    """Tell whether a library waits for I/O with io_pgetevents, while the seccomp profile denies that call."""
    # With no context to wait on, a call that is allowed fails as invalid.
    ctypes.CDLL(None, use_errno=True).syscall(io_pgetevents, 0, 0, 0, None, None, None)
    is_denied = ctypes.get_errno() != errno.EINVAL
    return is_denied and b"\0io_pgetevents\0" in Path(library).read_bytes()
