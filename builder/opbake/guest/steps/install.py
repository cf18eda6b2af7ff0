"""Build step: install one layer of Python packages, and never let it replace torch.

Wheels that an earlier stage has built are mounted at `BUILT`, and take the place of their sources.
"""

from __future__ import annotations

import contextlib
import os
import re
import site
import subprocess
import sysconfig
from pathlib import Path
from typing import Iterable, Iterator

from ..protocol import (
    BASE_PACKAGES,
    BUILT,
    TOOLS,
    InstallRequest,
    StepError,
    TorchLayer,
    canonical_name,
    run_step,
    stage,
)
from .installed import RUNTIME_STAGE, base_brings_torch, installed_torch, out_of_sight, versions_in
from .reproducible import reproducibly, settle_surroundings
from .uv import Uv, listed

SITE_FOLDERS = TOOLS.with_name("site-folders.txt")


def install_torch(request: InstallRequest, torch: TorchLayer) -> None:
    wanted, present = torch.version, installed_torch()
    # A locked part has no version to compare. It is left out for a torch that is present, and the last part checks.
    if present and wanted and re.split(r"[^\d.]", present)[0].rstrip(".") != wanted.split("+")[0]:
        message = f"The base brings torch {present}, and the matrix asks for {wanted}."
        raise StepError("torch-mismatch", message, "Set torch: to the base's version, or choose a base without torch.")
    if torch.borrow:
        if not present:
            _borrow_torch()
        return
    folders = site.getsitepackages()
    SITE_FOLDERS.write_text("".join(f"{os.path.realpath(folder)}\n" for folder in folders))
    if present:
        inherited = versions_in(folders)
        BASE_PACKAGES.write_text("".join(f"{name} {inherited[name]}\n" for name in sorted(inherited)))
        return
    _check_base(torch)
    uv = Uv(request.routes)
    if request.pins is not None:
        uv.install_pins(request.pins.values())
    elif torch.part:
        needed = uv.resolve([f"torch=={wanted}"], *request.options)
        uv.install([line for name, line in needed.items() if re.fullmatch(torch.part, name)], "--no-deps")
    else:
        uv.install([f"torch=={wanted}"], *request.options)


def _check_base(torch: TorchLayer) -> None:
    """Refuse a base without torch on which torch's wheel must not be installed."""
    if torch.from_base:
        fix = "Use the vendor's PyTorch image as base, and set python: to the version that has its torch."
        raise StepError("torch-missing", "The base has no torch, and this target needs the base's own.", fix)
    for pattern in torch.bundled_libraries:
        for library in Path("/").glob(pattern):
            raise StepError(
                "libraries-twice",
                f"The base has {library}, and torch's wheel brings the same libraries again.",
                "Move this image to build_base and use a plain OS image as base, or use a base with its own torch.",
            )


def _borrow_torch() -> None:
    """Let the build base compile against the final image's own torch, so that it is installed only once."""
    folders = (RUNTIME_STAGE / SITE_FOLDERS.relative_to("/")).read_text().splitlines()
    lines = "".join(f"{RUNTIME_STAGE}{folder}\n" for folder in folders)
    Path(sysconfig.get_path("purelib"), "runtime.pth").write_text(lines)


def built_wheels(folder: Path = BUILT) -> dict[str, Path]:
    return {canonical_name(wheel.name.split("-")[0]): wheel for wheel in sorted(folder.glob("*.whl"))}


def with_built_wheels(lines: Iterable[str], built: dict[str, Path]) -> list[str]:
    """Put each built wheel in the place of the requirements that name it, and keep their extras."""
    extras = dict.fromkeys(built, "")
    others = []
    for line in lines:
        typed, asked = re.findall(r"^([\w.-]+) *(\[.*?\])?", line)[0]
        if canonical_name(typed) in built:
            extras[canonical_name(typed)] = asked or extras[canonical_name(typed)]
        else:
            others.append(line)
    return [*others, *(f"{name}{extras[name]} @ {wheel.as_uri()}" for name, wheel in built.items())]


@contextlib.contextmanager
def bounds(request: InstallRequest, without: Iterable[str] = (), within: Iterable[str] = ()) -> Iterator[list[str]]:
    """Yield the options that hold uv to this torch, and keep it off the packages that other layers provide."""
    torch = installed_torch()
    constraints, excluded = [*request.constraints, *within], [*request.provided, *without]
    if torch:
        # Not `===`: uv rejects that for an installed build with a local version.
        constraints.append(f"torch=={torch}")
    else:
        excluded.append("torch")
    if not request.installs_deepspeed:
        excluded.append("deepspeed")
    with listed("--constraints", constraints) as constraints_file, listed("--excludes", excluded) as excludes_file:
        yield [constraints_file, excludes_file, *request.options]


def install_beside_torch(request: InstallRequest, wanted: list[str], *options: str) -> None:
    """Resolve and install, with versions that fit torch's family. That family itself stays as it is."""
    given, fitting = out_of_sight(), []
    if given:
        # A trial with placeholders finds the versions. The placeholders themselves must not be installed.
        with bounds(request) as limits:
            reinstalled = (f"--reinstall-package={name}" for name in given)
            trial = Uv(request.routes, given).install(wanted, "--dry-run", *limits, *reinstalled, *options)
        fitting = re.findall(r"^ \+ ([\w.-]+==\S+)$", trial, re.MULTILINE)
    with bounds(request, without=given, within=fitting) as limits:
        Uv(request.routes).install(wanted, *limits, *options)


def _pins_to_install(request: InstallRequest, pins: dict[str, str], wanted: list[str]) -> list[str]:
    """Leave out the pins that the image meets already. A base that brings torch keeps whichever packages will do."""
    given = out_of_sight()
    pins = {name: pin for name, pin in pins.items() if name not in given}
    if not base_brings_torch():
        return list(pins.values())
    trial = ""
    with bounds(request, without=given) as limits, contextlib.suppress(subprocess.CalledProcessError):
        trial = Uv(request.routes).install(wanted, "--dry-run", *limits)
    outdated = re.findall(r"^ - ([\w.-]+)", trial, re.MULTILINE)
    # uv neither sees nor replaces what apt has installed. The locked version goes in front of that.
    present = versions_in([sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    return [pin for name, pin in pins.items() if name in (*outdated, *request.exact) or name not in present]


def install_packages(request: InstallRequest) -> None:
    built = built_wheels(BUILT.with_name("wheel") if request.installs_deepspeed else BUILT)
    wanted, torch = with_built_wheels(request.packages, built), installed_torch()
    if request.pins is None:
        install_beside_torch(request, wanted, *(f"--reinstall-package={name}" for name in built))
    else:
        uv = Uv(request.routes)
        from_indexes = {name: pin for name, pin in request.pins.items() if name not in built}
        uv.install_pins(_pins_to_install(request, from_indexes, wanted))
        wheels = [str(wheel) for name, wheel in built.items() if name in request.pins or not request.is_part]
        uv.install(wheels, "--no-deps", "--no-index", "--reinstall")
    if installed_torch() != torch:
        message = f"A package replaced torch {torch} with {installed_torch()}."
        raise StepError("torch-replaced", message, "Remove the pip: entry that brings its own torch.")


def install(request: InstallRequest) -> None:
    stage(f"installing {request.title}")
    with reproducibly():
        if request.torch:
            install_torch(request, request.torch)
        else:
            install_packages(request)
    settle_surroundings()


if __name__ == "__main__":
    run_step(install, InstallRequest)
