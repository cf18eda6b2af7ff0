"""Installing torch, or one part of what it requires, unless the base brings it."""

from __future__ import annotations

import os
import re
import site
import sysconfig
from pathlib import Path

from ..protocol import BASE_PACKAGES, TOOLS, InstallRequest, StepError, TorchLayer
from .installed import RUNTIME_STAGE, installed_torch, versions_in
from .uv import Uv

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
