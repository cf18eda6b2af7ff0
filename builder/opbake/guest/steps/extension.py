"""Build step: compile one package against the installed torch, for the target's archs and CPU."""

from __future__ import annotations

import os

from ..protocol import BUILT, PROGRESS_MARK, WORKSPACE, ExtensionRequest, note, run_step, stage
from .compiler_cache import CACHE_MOUNT
from .jobs import job_count, own_turn
from .one_queue import install_plugin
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
        variables = version_variables(request.local[0])
    else:
        download(extension.source, PYTHON, SOURCES / name)
        source, variables = project_folder(extension.source, SOURCES / name), {}
    install_build_requirements(request, source)
    os.environ.update(extension.variables)
    jobs = str(job_count(gigabytes_per_job=extension.gigabytes_per_job))
    # With this status, a build that runs ninja itself reports its progress too.
    os.environ.update(MAX_JOBS=jobs, CMAKE_BUILD_PARALLEL_LEVEL=jobs, NINJA_STATUS=f"{PROGRESS_MARK}%f/%t ")
    narrowed = None if os.environ.get("OPBAKE_NARROW_HEADERS") == "0" else source
    archs = extension.compile.archs
    cache = install_shims(request.march, toolkit, archs, replace_archs=extension.replace_archs, project=narrowed)
    install_plugin()
    stage(f"compiling {name}")
    BUILT.mkdir()
    # By now, a CXX or a PATH of the team's leads to the shims, and its MAX_JOBS fits the memory.
    own = {variable: os.environ[variable] for variable in extension.variables}
    build_wheel(request, name, source, "--no-build-isolation", **{**variables, **own})
    note(f"{cache.finish()} files of {name} came from the cache")
    build_missing(request)
    write_manifest()


if __name__ == "__main__":
    with own_turn(CACHE_MOUNT):
        run_step(compile_extension, ExtensionRequest)
