"""What the Python of this stage has installed."""

from __future__ import annotations

import importlib
import importlib.metadata
import re
import sys
from typing import Iterable

from ..protocol import TOOLS, VENDOR_TRITON, canonical_name

RUNTIME_STAGE = TOOLS.with_name("runtime")
"""Where a stage on the build base has the final image's torch stage mounted."""


def versions_in(folders: Iterable[str]) -> dict[str, str]:
    """Return the version of each package in these folders. Of two with one name, Python imports the first."""
    importlib.invalidate_caches()
    found = reversed(list(importlib.metadata.distributions(path=list(folders))))
    return {canonical_name(one.metadata["Name"]): one.version for one in found if "Name" in one.metadata}


def site_folders() -> list[str]:
    return [folder for folder in sys.path if folder != str(TOOLS)]


def base_brings_torch() -> bool:
    return not (TOOLS.parent / "venv/pyvenv.cfg").exists()


def installed_torch() -> str | None:
    return torch_family().get("torch")


def torch_family() -> dict[str, str]:
    """Return the versions of torch and of the packages that came with it, which nothing may replace."""
    present = versions_in(site_folders())
    names = ("torch", "torchaudio", "torchvision", "triton") if base_brings_torch() else ("torch",)
    family = {name: present[name] for name in names if name in present}
    for name, version in present.items():
        if re.fullmatch(VENDOR_TRITON, name):
            family["triton"] = version
    return family


def out_of_sight() -> dict[str, str]:
    """Return those of torch's family that uv must take as given, without looking at them.

    What a vendor's torch requires is the vendor's business, and uv does not see a borrowed one.
    """
    family = torch_family()
    if not (base_brings_torch() or RUNTIME_STAGE.exists()):
        family.pop("torch", None)
    return family
