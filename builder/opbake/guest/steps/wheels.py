"""Build step: make a wheel of each package that has none, so that the final image compiles nothing."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..protocol import BUILT, FIXED_TIME, StepError, WheelsRequest, run_step, stage
from .install import built_wheels, installed, with_built_wheels
from .local import local_source, version_variables
from .shim import install_shims
from .sources import download, find, project_folder
from .uv import channel_options, listed, name_in, resolved, uv_command

SOURCES = BUILT.with_name("sources")
MANIFEST = BUILT.with_suffix(".txt")
PYTHON = "{}.{}.{}".format(*sys.version_info)

_MISSING_HEADER = re.compile(r"fatal error: (\S+): No such file")


def build_wheel(name: str, source: Path, *options: str, **variables: str) -> None:
    command = uv_command("build --wheel --no-cache", f"--out-dir={BUILT}", *options, str(source))
    env = {**os.environ, **variables, "SOURCE_DATE_EPOCH": str(FIXED_TIME)}
    header = None
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as build:
        for line in (raw.decode(errors="replace") for raw in build.stdout or ()):
            print(line, end="", flush=True)
            header = header or _MISSING_HEADER.search(line)
    if build.returncode and header:
        fix = "Add the system package that has it under build_system:, and its libraries under system:."
        raise StepError("missing-header", f"{name} is built from source, and cannot include {header[1]}.", fix)
    if build.returncode:
        raise subprocess.CalledProcessError(build.returncode, command)
    if name not in built_wheels():
        message = f"The source of {name} builds a wheel with another name."
        raise StepError("wrong-name", message, "Write the project's own name in the requirement.")


def _resolve(request: WheelsRequest, wanted: list[str]) -> dict[str, str]:
    channel = channel_options(request.channel if request.from_channel else "", os.environ, locked=False)
    constraints = [f"torch=={installed('torch')}", *request.constraints]
    excluded = ["torch", "deepspeed", *request.provided]
    with listed("--constraints", constraints) as within, listed("--excludes", excluded) as without:
        lines = resolved(wanted, within, without, *channel, *request.options)
    hashes = {name_in(line): "".join(line.partition(" --hash=")[1:]) for line in wanted}
    return {name: line + hashes.get(name, "") for name, line in lines.items()}


def _needs_building(name: str, line: str, options: tuple[str, ...]) -> bool:
    if {"--no-binary=:all:", f"--no-binary={name}"} & {option.replace("_", "-").lower() for option in options}:
        return True
    _, best = find(line, PYTHON, source_only=False)
    # With nothing found, it comes from torch's own index, or the installer will say what is wrong.
    return bool(best and not best.link.is_wheel)


def build_missing(request: WheelsRequest) -> None:
    """Of the layer's packages and all that they require, build those that no index has a wheel of."""
    built = built_wheels()
    pins = request.pins
    if pins is None:
        pins = _resolve(request, with_built_wheels(request.packages, built))
    names = [name for name in pins if name not in built]
    with ThreadPoolExecutor(8) as pool:
        needed = list(pool.map(lambda name: _needs_building(name, pins[name], request.options), names))
    for name in (name for name, is_needed in zip(names, needed) if is_needed):
        if name in request.known_extensions:
            message = f"Another package requires {name}, which must be compiled against this torch."
            raise StepError("needs-extension", message, f"Add {name} under extensions:.")
        stage(f"building {name} from source")
        download(pins[name], PYTHON, SOURCES / name)
        build_wheel(name, project_folder(pins[name], SOURCES / name))


def write_manifest() -> None:
    """The final stage copies this, as Podman would not notice that a mounted wheel has changed."""
    BUILT.mkdir(exist_ok=True)
    lines = (f"{hashlib.sha256(wheel.read_bytes()).hexdigest()}  {wheel.name}\n" for wheel in built_wheels().values())
    MANIFEST.write_text("".join(lines))


def build_wheels(request: WheelsRequest) -> None:
    stage(f"looking for {request.title} with no wheel")
    BUILT.mkdir()
    install_shims(request.march)
    for package in request.local:
        source = local_source(package)
        if source.suffix == ".whl":
            (BUILT / source.name).write_bytes(source.read_bytes())
        else:
            stage(f"building {package.name}")
            build_wheel(package.name, source, **version_variables(package))
    build_missing(request)
    write_manifest()


if __name__ == "__main__":
    run_step(build_wheels, WheelsRequest)
