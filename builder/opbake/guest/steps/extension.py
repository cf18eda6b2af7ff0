"""Build step: compile one package against the installed torch, for the target's archs and CPU."""

from __future__ import annotations

import os

from ..protocol import BUILT, WORKSPACE, ExtensionRequest, note, run_step, stage
from .compile import CACHE_MOUNT
from .jobs import job_count, own_turn, usable_memory
from .preflight import preflight
from .shim import install_shims
from .sources import download, project_folder
from .wheels import (
    PYTHON,
    SOURCES,
    build_missing,
    build_wheel,
    install_build_requirements,
    local_folder,
    version_variables,
    write_manifest,
)


def compile_extension(request: ExtensionRequest) -> None:
    extension = request.extension
    assert extension
    name = extension.name
    toolkit = preflight(extension.compile, WORKSPACE)
    stage(f"fetching {name}")
    if request.local:
        source = local_folder(request.local[0])
        variables = {**version_variables(request.local[0]), **extension.variables}
    else:
        download(extension.source, PYTHON, SOURCES / name)
        source, variables = project_folder(extension.source, SOURCES / name), extension.variables
    install_build_requirements(request, source)
    jobs = max(1, min(job_count(), usable_memory() // (extension.gigabytes_per_job << 30)))
    os.environ.update(extension.variables, MAX_JOBS=str(jobs), CMAKE_BUILD_PARALLEL_LEVEL=str(jobs))
    cache = install_shims(request.march, toolkit, extension.compile.archs, replace_archs=extension.replace_archs)
    stage(f"compiling {name}")
    BUILT.mkdir()
    build_wheel(request, name, source, "--no-build-isolation", **variables)
    note(f"{cache.finish()} files of {name} came from the cache")
    build_missing(request)
    write_manifest()


if __name__ == "__main__":
    with own_turn(CACHE_MOUNT):
        run_step(compile_extension, ExtensionRequest)
