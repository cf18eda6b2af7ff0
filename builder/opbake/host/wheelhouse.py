"""Bringing the machine's find-links files into a build context, where any engine can mount them."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from opbake.model.target import Target
from opbake.model.versions import full_version

PACKAGE_LINKS = "find-links/packages"
SOURCE_LINKS = "find-links/deepspeed"


def usable_files(target: Target, folders: Iterable[Path]) -> dict[str, Path]:
    """The files that the target could install, by their place in the context."""
    files = (file for folder in folders for file in sorted(folder.iterdir()) if file.is_file())
    return {f"{place}/{file.name}": file for file in files if (place := _place_for(file.name, target))}


def stage(files: Mapping[str, Path], context: Path) -> None:
    for place, file in files.items():
        try:
            os.link(file.resolve(), context / place)
        except OSError:
            shutil.copy2(file, context / place)


def _place_for(filename: str, target: Target) -> str | None:
    if filename.lower().startswith("deepspeed-"):
        return (
            SOURCE_LINKS if filename.lower() == f"deepspeed-{full_version(target.deepspeed.version)}.tar.gz" else None
        )
    if filename.endswith(".tar.gz"):
        return PACKAGE_LINKS
    try:
        name, version, _, tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    # 2.13.0+cpu satisfies `==2.13.0`, and would win over the CUDA build.
    if name == "torch" and version != Version(target.torch_build):
        return None
    python = "cp" + target.python.replace(".", "")
    usable = any(
        (tag.interpreter == python or tag.abi in ("none", "abi3"))
        and (tag.platform == "any" or ("linux" in tag.platform and tag.platform.endswith("x86_64")))
        for tag in tags
    )
    return PACKAGE_LINKS if usable else None
