"""What torch and Triton compile while a model trains."""

from __future__ import annotations

import importlib
import importlib.util
import tempfile
import uuid
from pathlib import Path
from typing import Any

from .isolation import CannotRun

# It includes what Triton's own launcher does, except the driver's header, which Triton brings.
_MODULE = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "NAME", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModule_Create(&module); }
"""


def routed_to_triton() -> list[str]:
    """List the ops that torch replaces with Triton's, which it registers as `_native::<op>_triton_<number>`."""
    import torch

    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("_native::"))
    ops = {"aten::" + name.split("::")[1].rpartition("_triton_")[0] for name in names if "_triton_" in name}
    return sorted(op for op in ops if "/_native/" in torch._C._dispatch_dump(op))


def build_with_triton() -> None:
    try:
        build: Any = importlib.import_module("triton.runtime.build")
    except ModuleNotFoundError as error:
        if error.name != "triton.runtime.build":
            raise
        raise CannotRun("Triton before 3.0 builds nothing without a GPU's driver") from None
    # A new name, so that no cache in the image can answer.
    name = f"opbake_{uuid.uuid4().hex}"
    source = _MODULE.replace("NAME", name)
    if hasattr(build, "compile_module_from_src"):
        build.compile_module_from_src(source, name)
        return
    cache = importlib.import_module("triton.runtime.cache").get_cache_manager(uuid.uuid4().hex)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "main.c").write_text(source)
        library = Path(build._build(name, f"{scratch}/main.c", scratch, [], [], []))
        spec: Any = importlib.util.spec_from_file_location(name, cache.put(library.read_bytes(), library.name))
    importlib.util.module_from_spec(spec)
