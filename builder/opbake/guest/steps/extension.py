"""Build step: compile one package against the installed torch, for the target's archs and CPU."""

from __future__ import annotations

import importlib
import os
import re
import shutil
import sys
from pathlib import Path

from ..protocol import BUILT, WORKSPACE, ExtensionBuild, ExtensionRequest, run_step, stage
from .compile import CACHE_MOUNT
from .install import beside_torch, uv_install
from .jobs import job_count, own_turn, usable_memory
from .local import local_source, version_variables
from .notes import note
from .preflight import preflight
from .shim import install_shims
from .sources import download, project_folder
from .wheels import PYTHON, SOURCES, build_missing, build_wheel, write_manifest


def _source(request: ExtensionRequest, extension: ExtensionBuild) -> Path:
    folder = SOURCES / extension.name
    if not request.local:
        download(extension.source, PYTHON, folder)
        return project_folder(extension.source, folder)
    source = local_source(request.local[0])
    if source.is_dir():
        return source
    shutil.unpack_archive(source, folder)
    return next(folder.iterdir())


def _build_requirements(source: Path) -> list[str]:
    """Without isolation nothing installs them. torch is the image's own, whichever one the package pins."""
    toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "pip._vendor.tomli")
    file = source / "pyproject.toml"
    declared = toml.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    return [
        each for each in declared.get("build-system", {}).get("requires", []) if not re.match(r"torch(?![\w.-])", each)
    ]


def compile_extension(request: ExtensionRequest) -> None:
    extension = request.extension
    assert extension
    name = extension.name
    toolkit = preflight(extension.compile, WORKSPACE)
    stage(f"fetching {name}")
    source = _source(request, extension)
    with beside_torch(request) as options:
        uv_install(_build_requirements(source), *options)
    jobs = max(1, min(job_count(), usable_memory() // (extension.gigabytes_per_job << 30)))
    os.environ.update(extension.variables, MAX_JOBS=str(jobs), CMAKE_BUILD_PARALLEL_LEVEL=str(jobs))
    cache = install_shims(request.march, toolkit, extension.compile.archs, replace_archs=extension.replace_archs)
    stage(f"compiling {name}")
    BUILT.mkdir()
    variables = version_variables(request.local[0]) if request.local else {}
    build_wheel(name, source, "--no-build-isolation", **{**variables, **extension.variables})
    note(f"{cache.finish()} files of {name} came from the cache")
    build_missing(request)
    write_manifest()


if __name__ == "__main__":
    with own_turn(CACHE_MOUNT):
        run_step(compile_extension, ExtensionRequest)
