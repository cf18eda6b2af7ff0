"""Letting the gds op load where there is no GPU driver, so that it can be checked on a build machine."""

from __future__ import annotations

import subprocess
from pathlib import Path

from ..headers import host_compiler

# The op calls the driver only to name an error. This finds the driver's function when that happens.
_FORWARDER = """
#include <dlfcn.h>

__attribute__((visibility("hidden"))) int cuGetErrorName(int error, const char** name) {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*real)(int, const char**) = driver ? dlsym(driver, "cuGetErrorName") : 0;
    *name = "unknown CUDA error";
    return real ? real(error, name) : 1;
}
"""


def error_name_forwarder(workspace: Path) -> str:
    """An object file to link into the op, in place of the driver's library."""
    output = str(workspace / "error_name.o")
    command = [*host_compiler(), "-fPIC", "-x", "c", "-c", "-", "-o", output]
    subprocess.run(command, input=_FORWARDER, text=True, check=True)
    return output
