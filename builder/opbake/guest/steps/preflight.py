"""Quick checks of the toolchain, so that a fault is found before minutes of compiling."""

from __future__ import annotations

import os
from pathlib import Path

from ..headers import PYTHON_HEADERS, SYSTEM_LIBRARIES, Header, describe, host_compiler, missing_on_host, try_compiler
from ..protocol import CompileRequest, StepError, stage
from ..toolkits import TOOLKITS, Toolkit
from ..versions import package_folder, toolkit_releases, torch_build


def refuse_missing(missing: list[Header]) -> None:
    if missing:
        packages = " ".join(need.package for need in missing)
        fix = f"Install {packages} where the build runs. For an image, choose a build_base that has the whole toolkit."
        raise StepError("missing-header", f"The build cannot include or link {describe(missing)}.", fix)


def check_host_compiler(march: str, libraries: set[str]) -> None:
    result = try_compiler([*host_compiler(), march, "-c"], "")
    if result.returncode == 127:
        message = f"There is no C++ compiler: {host_compiler()[0]} cannot be started."
        raise StepError("compiler-unusable", message, "Install g++ 11 or later where the build runs.")
    if result.returncode != 0:
        message = f"The C++ compiler does not work with {march}: {result.stdout.strip().splitlines()[0]}"
        raise StepError("compiler-unusable", message, "Install g++ 11 or later where the build runs.")
    system = [need for name, need in SYSTEM_LIBRARIES.items() if name in libraries]
    refuse_missing(missing_on_host([PYTHON_HEADERS, *system]))


def check_torch(kind: str, release: str) -> str:
    """Return the version that the matching compiler prints. From ROCm 10 on, that is not the release's."""
    torch = torch_build(package_folder("torch") or Path())
    releases = toolkit_releases(torch)
    if releases.get(kind) != release:
        built_for = ", ".join(f"{TOOLKITS[name].title} {version}" for name, version in releases.items())
        raise StepError(
            "torch-mismatch",
            f"torch {torch['version']} is built for {built_for or 'no GPU'}, not {TOOLKITS[kind].title} {release}.",
            "Set torch_index: to the channel for that toolkit, or change the toolkit's version in the matrix.",
        )
    return str(torch["toolkits"][kind])


def choose_toolkit(kind: type[Toolkit], version: str, release: str = "") -> Toolkit:
    """Find the toolkit whose compiler prints `version`."""
    found = kind.find_all()
    matching = [toolkit for toolkit in found if toolkit.version == version]
    if matching:
        # A script on PATH that starts the real compiler looks like a toolkit too, but has no headers.
        return min(matching, key=lambda toolkit: len(toolkit.missing_headers()))
    release = release or version
    fix = f"Set build_base: to an image with the {kind.title} {release} development packages."
    if found:
        needed = f"{kind.title} {release}" + (f" ({kind.compiler_name} {version})" if version != release else "")
        others = ", ".join(f"{kind.compiler_name} {toolkit.version} in {toolkit.home}" for toolkit in found)
        raise StepError("toolkit-mismatch", f"torch needs {needed}, and the base has {others}.", fix)
    raise StepError("toolkit-missing", f"The base has no {kind.compiler_name} ({kind.compiler_package}).", fix)


def preflight(request: CompileRequest, workspace: Path) -> Toolkit | None:
    """Return the toolkit to compile with, its variables already in the environment."""
    stage("preflight")
    libraries = {name for op in request.ops for name in (*op.libraries, *op.rocm_headers)}
    check_host_compiler(request.march, libraries)
    kind, release = request.toolkit, request.toolkit_version
    if not kind:
        return None
    version = check_torch(kind, release)
    if request.toolkit_home:
        found = TOOLKITS[kind](Path(request.toolkit_home), request.compiler_version)
    else:
        found = choose_toolkit(TOOLKITS[kind], version, release)
    print(f"{found.compiler_name} {found.version} in {found.home}", flush=True)
    toolkit = found.completed(workspace)
    os.environ.update(toolkit.exports())
    refuse_missing(toolkit.missing(libraries))
    error = toolkit.compile_error(request.archs)
    if error:
        message = f"{toolkit.compiler_name} cannot compile an empty kernel for {', '.join(request.archs)}: {error}"
        raise StepError("compiler-unusable", message, "Check the archs, and that this toolkit supports this g++.")
    return toolkit
