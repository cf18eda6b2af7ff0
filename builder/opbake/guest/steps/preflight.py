"""Seconds of checks that stand between a faulty toolchain and minutes of compiling."""

from __future__ import annotations

import os
from pathlib import Path

from ..headers import PYTHON_HEADERS, SYSTEM_LIBRARIES, Header, describe, missing_on_host, try_compiler
from ..protocol import Request, StepError, stage
from ..toolkits import TOOLKITS, Toolkit
from ..versions import package_folder, torch_build


def refuse_missing(missing: list[Header]) -> None:
    if missing:
        packages = " ".join(need.package for need in missing)
        fix = f"Install {packages} in the build's base image, or use a build_base that has the whole toolkit."
        raise StepError("missing-header", f"The build cannot include or link {describe(missing)}.", fix)


def check_host_compiler(march: str, libraries: set[str]) -> None:
    result = try_compiler(["c++", march, "-c"], "")
    if result.returncode != 0:
        message = f"The C++ compiler does not work with {march}: {result.stdout.strip().splitlines()[0]}"
        raise StepError("compiler-unusable", message, "Use a base with GCC 11 or later.")
    system = [need for name, need in SYSTEM_LIBRARIES.items() if name in libraries]
    refuse_missing(missing_on_host([PYTHON_HEADERS, *system]))


def check_torch(kind: str, version: str) -> None:
    torch = torch_build(package_folder("torch") or Path())
    if torch["toolkits"].get(kind) != version:
        built_for = ", ".join(f"{TOOLKITS[name].title} {each}" for name, each in torch["toolkits"].items())
        raise StepError(
            "torch-mismatch",
            f"torch {torch['version']} is built for {built_for or 'no GPU'}, not {TOOLKITS[kind].title} {version}.",
            "Set torch_index: to the channel for that toolkit, or change the toolkit's version in the matrix.",
        )


def choose_toolkit(kind: type[Toolkit], version: str) -> Toolkit:
    found = kind.find_all()
    for toolkit in found:
        if toolkit.version == version:
            return toolkit
    fix = f"Set build_base: to an image with the {kind.title} {version} development packages."
    if found:
        others = ", ".join(f"{toolkit.version} in {toolkit.home}" for toolkit in found)
        raise StepError("toolkit-mismatch", f"torch needs {kind.title} {version}, and the base has {others}.", fix)
    raise StepError("toolkit-missing", f"The base has no {kind.compiler_name} ({kind.compiler_package}).", fix)


def preflight(request: Request, workspace: Path) -> Toolkit | None:
    """Return the toolkit to compile with, its variables already in the environment."""
    stage("preflight")
    libraries = {library for op in request["ops"] for library in op["libraries"]}
    check_host_compiler(request["march"], libraries)
    kind, version = request["toolkit"], request["toolkit_version"]
    if not kind:
        return None
    check_torch(kind, version)
    found = choose_toolkit(TOOLKITS[kind], version)
    print(f"{found.title} {found.version} in {found.home}", flush=True)
    toolkit = found.completed(workspace)
    os.environ.update(toolkit.exports())
    refuse_missing(toolkit.missing(libraries))
    error = toolkit.compile_error(request["archs"])
    if error:
        message = f"{toolkit.compiler_name} cannot compile an empty kernel for {', '.join(request['archs'])}: {error}"
        raise StepError("compiler-unusable", message, "Check archs:, and that this toolkit supports the base's g++.")
    return toolkit
