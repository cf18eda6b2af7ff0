"""Bringing the machine's own wheels and source archives into a build context, where any engine can mount them."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from opbake.guest.indexes.pages import PackageFile, Reader
from opbake.model.target import Target
from opbake.model.versions import full_version

PACKAGE_LINKS = "find-links/packages"
SOURCE_LINKS = "find-links/deepspeed"


def linked_files(locations: Iterable[Path]) -> list[PackageFile]:
    """List the files on this machine that these find-links locations offer."""
    files = (file for location in locations for file in Reader({}).links(location.absolute().as_uri()))
    return [file for file in files if file.is_local]


def usable_files(target: Target, locations: Iterable[Path]) -> dict[str, Path]:
    """Return the linked files that the target could install, by their place in the context."""
    return placed(file for file in linked_files(locations) if suits(file, target))


def placed(files: Iterable[PackageFile]) -> dict[str, Path]:
    """Give each file its place in the context. Of two with one name, the first is taken."""
    places: dict[str, Path] = {}
    for file in files:
        folder = SOURCE_LINKS if file.project == "deepspeed" else PACKAGE_LINKS
        places.setdefault(f"{folder}/{file.filename}", file.path)
    return places


def stage(files: Mapping[str, Path], context: Path) -> None:
    for place, file in files.items():
        try:
            os.link(file.resolve(), context / place)
        except OSError:
            shutil.copy2(file, context / place)


def suits(file: PackageFile, target: Target) -> bool:
    """Tell whether the target could install a file."""
    if file.project == "deepspeed":
        return not file.is_wheel and file.release == full_version(target.deepspeed.version)
    if not file.is_wheel:
        return True
    try:
        name, version, _, tags = parse_wheel_filename(file.filename)
    except InvalidWheelFilename:
        return False
    # 2.13.0+cpu satisfies `==2.13.0`, and would win over the CUDA build.
    if name == "torch" and (target.base_brings_torch or version != Version(target.torch_build)):
        return False
    python = "cp" + target.python.replace(".", "")
    return any(
        (tag.interpreter == python or tag.abi in ("none", "abi3"))
        and (tag.platform == "any" or ("linux" in tag.platform and tag.platform.endswith(target.platform.machine)))
        for tag in tags
    )
