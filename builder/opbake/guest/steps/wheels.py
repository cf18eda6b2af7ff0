"""Build step: make a wheel of each package that has none, so that the final image compiles nothing."""

from __future__ import annotations

import importlib
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ..checkout import read_checkout, restore_checkout
from ..indexes.refusals import lacks_torch, refuse_foreign, refuse_lack_of_pkg_resources, unbuilt_package
from ..protocol import BUILT, FIXED_TIME, LocalSource, StepError, WheelsRequest, name_in, run_step, sha256_of, stage
from .install import bounds, built_wheels, install_beside_torch, with_built_wheels
from .installed import torch_family
from .shim import install_shims
from .sources import best_file, download, must_be_built, project_folder
from .uv import Uv, listed

SOURCES = BUILT.with_name("sources")
MANIFEST = BUILT.with_suffix(".txt")
PYTHON = "{}.{}.{}".format(*sys.version_info)

_MISSING_HEADER = re.compile(r"fatal error: (\S+): No such file")


def local_source(package: LocalSource) -> Path:
    """Return the folder or the archive to build."""
    return restore_checkout(BUILT.parent / package.path, BUILT.with_name("checkouts") / package.name)


def version_variables(package: LocalSource) -> dict[str, str]:
    """Return the variables for the project's build."""
    checkout = read_checkout(BUILT.parent / package.path)
    if checkout and checkout.dirty_on:
        return {"SOURCE_DATE_EPOCH": str(checkout.dirty_on), **package.env}
    return package.env


def local_folder(package: LocalSource) -> Path:
    """Return the folder of one of the team's projects, unpacked if it came as an archive."""
    source = local_source(package)
    if source.is_dir():
        return source
    shutil.unpack_archive(source, SOURCES / package.name)
    unpacked = list((SOURCES / package.name).iterdir())
    return unpacked[0] if len(unpacked) == 1 and unpacked[0].is_dir() else SOURCES / package.name


def install_build_requirements(request: WheelsRequest, source: Path) -> None:
    """Prepare a build without isolation. torch is the image's own, whichever one the package pins."""
    toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "pip._vendor.tomli")
    file = source / "pyproject.toml"
    declared = toml.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    lines = [line for line in declared.get("build-system", {}).get("requires", []) if name_in(line) != "torch"]
    # Such a build also uses the setuptools that is already there, whether or not it declares it.
    lines += [line for line in request.build_constraints if name_in(line) == "setuptools"]
    constrained = set(map(name_in, request.build_constraints))
    others = [line for line in request.constraints if name_in(line) not in constrained]
    install_beside_torch(replace(request, constraints=(*others, *request.build_constraints)), lines)


def build_wheel(request: WheelsRequest, name: str, source: Path, *options: str, **variables: str) -> None:
    """Build one wheel. If its isolated build requires torch, a placeholder there leads to the image's own."""
    uv, env = Uv(request.routes, torch_family()), {"SOURCE_DATE_EPOCH": str(FIXED_TIME), **variables}
    try:
        with listed("--build-constraints", request.build_constraints) as limits:
            uv.run("build --wheel --no-sources", f"--out-dir={BUILT}", limits, *options, str(source), **env)
    except subprocess.CalledProcessError as failure:
        refuse_lack_of_pkg_resources(name, failure.output)
        header = _MISSING_HEADER.search(failure.output)
        if header:
            fix = "Add the system package that has it under build_system:, and its libraries under system:."
            message = f"{name} is built from source, and cannot include {header[1]}."
            raise StepError("missing-header", message, fix) from None
        if "--no-build-isolation" in options or not lacks_torch(failure.output):
            raise
        stage(f"building {name} beside the image's torch")
        install_build_requirements(request, source)
        build_wheel(request, name, source, "--no-build-isolation", **variables)
    if name not in built_wheels():
        message = f"The source of {name} builds a wheel with another name."
        raise StepError("wrong-name", message, "Write the project's own name in the requirement.")


def _resolve(request: WheelsRequest, wanted: list[str]) -> dict[str, str]:
    """Return an exact requirement for every package that `wanted` brings. Reading a source's metadata may run it."""
    beside_torch: list[str] = []
    while True:
        options = [f"--no-build-isolation-package={name}" for name in beside_torch]
        try:
            with bounds(request) as limits, listed("--build-constraints", request.build_constraints) as for_builds:
                return Uv(request.routes, torch_family()).resolve(wanted, *limits, for_builds, *options)
        except subprocess.CalledProcessError as failure:
            name = unbuilt_package(failure.output)
            refuse_lack_of_pkg_resources(name, failure.output)
            if name in beside_torch:
                message = f"{name} is built from source, and its build needs torch."
                raise StepError("needs-extension", message, f"Add {name} under extensions:.") from None
            if not (name and lacks_torch(failure.output)):
                raise
            beside_torch.append(name)


def _unlocked_pins(request: WheelsRequest, wanted: list[str]) -> dict[str, str]:
    if request.foreign:
        foreign = set(map(name_in, request.foreign))
        refuse_foreign(request.foreign, _resolve(request, [line for line in wanted if name_in(line) not in foreign]))
    hashes = {name_in(line): "".join(line.partition(" --hash=")[1:]) for line in wanted}
    return {name: line + hashes.get(name, "") for name, line in _resolve(request, wanted).items()}


def _needs_building(request: WheelsRequest, name: str, line: str) -> bool:
    if must_be_built(name, request.options):
        return True
    best = best_file(line, PYTHON, request.routes)
    # With nothing found, the installer will say what is wrong.
    return bool(best and not best.link.is_wheel)


def build_missing(request: WheelsRequest) -> None:
    """Build the layer's packages, and those that they require, where no index has a wheel."""
    built = built_wheels()
    pins = request.pins
    if pins is None:
        pins = _unlocked_pins(request, with_built_wheels(request.packages, built))
    present = {*built, *torch_family()}
    lines = {name: line for name, line in pins.items() if name not in present}
    with ThreadPoolExecutor(8) as pool:
        needed = list(pool.map(lambda name: _needs_building(request, name, lines[name]), lines))
    for name in (name for name, is_needed in zip(lines, needed) if is_needed):
        if name in request.known_extensions:
            message = f"Another package requires {name}, which must be compiled against this torch."
            raise StepError("needs-extension", message, f"Add {name} under extensions:.")
        stage(f"building {name} from source")
        download(lines[name], PYTHON, SOURCES / name, request.routes)
        build_wheel(request, name, project_folder(lines[name], SOURCES / name))


def write_manifest() -> None:
    """List the wheels' hashes for the final stage to copy, as Podman would not notice that a mounted wheel changed."""
    lines = (f"{sha256_of(wheel)}  {wheel.name}\n" for wheel in built_wheels().values())
    MANIFEST.write_text("".join(lines))


def build_wheels(request: WheelsRequest) -> None:
    stage(f"looking for {request.title} with no wheel")
    BUILT.mkdir()
    install_shims(request.march)
    for package in request.local:
        if package.path.endswith(".whl"):
            shutil.copy(local_source(package), BUILT)
        else:
            stage(f"building {package.name}")
            source = local_folder(package)
            build_wheel(request, package.name, source, **version_variables(package))
    build_missing(request)
    write_manifest()


if __name__ == "__main__":
    run_step(build_wheels, WheelsRequest)
