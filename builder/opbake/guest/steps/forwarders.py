"""Small functions that are linked into an op, in place of library calls that would keep it from working."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Any, Iterable

from ..headers import host_compiler

# Podman's default seccomp profile denies io_pgetevents, and async_io then waits forever. DeepSpeed passes no signal
# mask, which makes it the same call as io_getevents.
_AIO = """
#include <libaio.h>
#include <signal.h>

__attribute__((visibility("hidden"))) int io_pgetevents(
    io_context_t context, long least, long most, struct io_event* events, struct timespec* timeout, sigset_t* mask) {
    sigset_t earlier;
    if (mask) pthread_sigmask(SIG_SETMASK, mask, &earlier);
    int completed = io_getevents(context, least, most, events, timeout);
    if (mask) pthread_sigmask(SIG_SETMASK, &earlier, 0);
    return completed;
}
"""
# gds calls the GPU driver only to name an error. Looking that function up late lets the op load with no driver.
_CUFILE = """
#include <dlfcn.h>

__attribute__((visibility("hidden"))) int cuGetErrorName(int error, const char** name) {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*real)(int, const char**) = driver ? dlsym(driver, "cuGetErrorName") : 0;
    *name = "unknown CUDA error";
    return real ? real(error, name) : 1;
}
"""
_BY_LIBRARY = {"aio": _AIO, "cufile": _CUFILE}


def link_forwarders(extension: Any, libraries: Iterable[str], workspace: Path) -> None:
    """Add to an op the forwarders for the libraries that it uses."""
    for library in sorted(_BY_LIBRARY.keys() & set(libraries)):
        output = str(workspace / f"{library}_forwarder.o")
        command = [*host_compiler(), "-fPIC", "-x", "c", "-c", "-", "-o", output]
        subprocess.run(command, input=_BY_LIBRARY[library], text=True, check=True)
        extension.extra_objects.append(output)
        extension.libraries.append("dl")
