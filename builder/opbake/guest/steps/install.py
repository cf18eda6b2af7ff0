"""Build step: install one layer of Python packages, and never let it replace torch.

Wheels that an earlier stage has built are mounted at `BUILT`, and take the place of their sources.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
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
    FIND_LINKS,
    TOOLS,
    InstallRequest,
    StepError,
    TorchLayer,
    canonical_name,
    run_step,
    stage,
)
from .reproducible import reproducibly, settle_surroundings
from .uv import channel_options, listed, resolved, uv, uv_command

SITE_FOLDERS = TOOLS.with_name("site-folders.txt")
RUNTIME_STAGE = TOOLS.with_name("runtime")
"""Where a stage on the build base has the final image's torch stage mounted."""

_INSTALL = "pip install --break-system-packages"


def installed(name: str) -> str | None:
    importlib.invalidate_caches()
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def built_wheels(folder: Path = BUILT) -> dict[str, Path]:
    return {canonical_name(wheel.name.split("-")[0]): wheel for wheel in sorted(folder.glob("*.whl"))}


def uv_install(lines: list[str], *options: str) -> None:
    if lines:
        with listed("--requirements", lines) as requirements:
            uv(_INSTALL, requirements, *options)


def install_pins(pins: list[str], *options: str) -> None:
    uv_install(pins, "--no-deps", "--require-hashes", *options)


def _versions(*folders: str) -> dict[str, str]:
    found = importlib.metadata.distributions(path=list(folders))
    return {canonical_name(each.metadata["Name"]): each.version for each in found if "Name" in each.metadata}


def install_torch(request: InstallRequest, torch: TorchLayer) -> None:
    wanted, present = torch.version, installed("torch")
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
        inherited = _versions(*reversed(folders))
        BASE_PACKAGES.write_text("".join(f"{name} {inherited[name]}\n" for name in sorted(inherited)))
        return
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
    on_hand = any(FIND_LINKS.glob("torch-*.whl"))
    channel, is_locked = "" if on_hand else request.channel, request.pins is not None
    options = channel_options(channel, os.environ, locked=is_locked, toolkit_index=request.toolkit_index)
    if request.pins is not None:
        install_pins(list(request.pins.values()), *options)
    elif torch.part:
        needed = resolved([f"torch=={wanted}"], *options)
        uv_install([line for name, line in needed.items() if re.fullmatch(torch.part, name)], "--no-deps", *options)
    else:
        uv_install([f"torch=={wanted}"], *options)


def _borrow_torch() -> None:
    """The build base compiles against the final image's own torch, so that it is installed only once."""
    folders = (RUNTIME_STAGE / SITE_FOLDERS.relative_to("/")).read_text().splitlines()
    Path(sysconfig.get_path("purelib"), "runtime.pth").write_text("".join(f"{RUNTIME_STAGE}{f}\n" for f in folders))


@contextlib.contextmanager
def beside_torch(request: InstallRequest) -> Iterator[list[str]]:
    """The options that keep uv off torch, and off the packages that other layers provide."""
    torch = installed("torch")
    # What a vendor's torch requires is the vendor's business, and uv does not see a borrowed one.
    hidden = ["torch"] if base_brings_torch() or RUNTIME_STAGE.exists() or not torch else []
    # Not `===`: uv rejects that for an installed build with a local version.
    same_torch = [f"torch=={torch}"] if torch else []
    excluded = [] if request.installs_deepspeed else ["deepspeed"]
    with contextlib.ExitStack() as files:
        yield [
            files.enter_context(listed("--constraints", [*same_torch, *request.constraints])),
            files.enter_context(listed("--excludes", [*excluded, *request.provided, *hidden])),
            *request.options,
        ]
    if installed("torch") != torch:
        message = f"A package replaced torch {torch} with {installed('torch')}."
        raise StepError("torch-replaced", message, "Remove the pip: entry that brings its own torch.")


def base_brings_torch() -> bool:
    return not (TOOLS.parent / "venv/pyvenv.cfg").exists()


def pins_to_install(locked: dict[str, str], built: dict[str, Path], wanted: list[str], options: list[str]) -> list[str]:
    """A base that brings torch keeps its other packages too, wherever they will do."""
    pins = {name: pin for name, pin in locked.items() if name not in built}
    if not base_brings_torch():
        return list(pins.values())
    with listed("--requirements", wanted) as requirements:
        trial = uv_command(_INSTALL, "--no-cache", "--dry-run", requirements, *options)
        outdated = re.findall(r"^ - ([\w.-]+)", subprocess.run(trial, stderr=subprocess.PIPE, text=True).stderr, re.M)
    # uv neither sees nor replaces what apt has installed. The locked version goes in front of that.
    present = _versions(sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
    return [pin for name, pin in pins.items() if name in outdated or name not in present]


def with_built_wheels(lines: Iterable[str], built: dict[str, Path]) -> list[str]:
    """Each built wheel replaces the requirements that name it, and keeps their extras."""
    extras = dict.fromkeys(built, "")
    others = []
    for line in lines:
        typed, asked = re.findall(r"^([\w.-]+) *(\[.*?\])?", line)[0]
        if canonical_name(typed) in built:
            extras[canonical_name(typed)] = asked or extras[canonical_name(typed)]
        else:
            others.append(line)
    return [*others, *(f"{name}{extras[name]} @ {wheel.as_uri()}" for name, wheel in built.items())]


def install_packages(request: InstallRequest) -> None:
    built = built_wheels(BUILT.with_name("wheel") if request.installs_deepspeed else BUILT)
    wanted, is_locked = with_built_wheels(request.packages, built), request.pins is not None
    if request.is_part and request.pins is not None:
        built = {name: wheel for name, wheel in built.items() if name in request.pins}
    from_channel = list(request.from_channel)
    channel = request.channel if from_channel or request.toolkit_index else ""
    indexes = channel_options(channel, os.environ, locked=is_locked, toolkit_index=request.toolkit_index)
    with beside_torch(request) as options:
        if request.pins is not None:
            install_pins(pins_to_install(request.pins, built, wanted, [*options, *indexes]), *indexes)
            uv_install(list(map(str, built.values())), "--no-deps", "--no-index", "--reinstall")
            return
        uv_install(from_channel, *options, *indexes)
        rebuilt = (f"--reinstall-package={name}" for name in built)
        uv_install(wanted, *options, *rebuilt, *([] if from_channel else indexes))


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
