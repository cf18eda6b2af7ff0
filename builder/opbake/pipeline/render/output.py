"""Writing rendered contexts, and the bake file that lists them, into a folder that may hold the team's own files."""

import filecmp
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from opbake.host.outputs import BAKE_FILE, bake_file, is_own_bake_file, marked_in, write_mark
from opbake.host.trees import copy_files
from opbake.host.wheelhouse import PACKAGE_LINKS, SOURCE_LINKS
from opbake.model.errors import BadInput
from opbake.model.text import first_few
from opbake.pipeline.team_files import LOCAL_PACKAGES, STEPS_CONTEXT

Files = Mapping[str, str | Path]


def write_rendering(output: Path, contexts: Mapping[str, Files], platforms: Mapping[str, str]) -> Path:
    """Write each context to `output/<id>/`, and return the bake file. Refuse first if anything would be lost."""
    bake = output / BAKE_FILE
    foreign = [path for target_id, files in contexts.items() for path in _in_the_way(output / target_id, files)]
    if os.path.lexists(bake) and not is_own_bake_file(bake):
        foreign.append(bake)
    if foreign:
        message = f"Nothing was rendered, because opbake did not write {first_few(foreign)}."
        raise BadInput("output-exists", message, "Give --output another folder, or move what is in the way.")
    for target_id, files in contexts.items():
        write_context(output / target_id, files)
    output.mkdir(parents=True, exist_ok=True)
    bake.write_text(bake_file(platforms), encoding="utf-8")
    return bake


def _in_the_way(folder: Path, files: Files) -> list[Path]:
    """List the team's files that this context would overwrite, or take into an image."""
    if not os.path.lexists(folder):
        return []
    marked = marked_in(folder)
    if not folder.is_dir() or (any(folder.iterdir()) and not marked):
        return [folder]
    ours = {folder / name for name in marked}
    copied = [path for name in (STEPS_CONTEXT, LOCAL_PACKAGES) for path in (folder / name).rglob("*")]
    at_stake = {*copied, *(folder / name for name, content in files.items() if not _is_copy(folder / name, content))}
    present = [path for path in sorted(at_stake) if path.is_symlink() or path.is_file()]
    return [path for path in present if ours.isdisjoint((path, *path.parents))]


def write_context(folder: Path, files: Files) -> None:
    """Write a context over an earlier one. Its mark lists each file, so that one which the team adds is told apart."""
    earlier = marked_in(folder)
    written = [name for name, content in files.items() if _is_file(content)]
    folder.mkdir(parents=True, exist_ok=True)
    # A file that the team has deleted since an earlier render must not stay in the image.
    for name in (STEPS_CONTEXT, LOCAL_PACKAGES):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in earlier:
        if name.startswith((PACKAGE_LINKS, SOURCE_LINKS)):
            (folder / name).unlink(missing_ok=True)
    kept = [name for name in earlier if name not in files and (folder / name).is_file()]
    write_mark(folder, [*written, *kept])
    copy_files(folder, files)


def _is_copy(path: Path, content: str | Path) -> bool:
    """Tell whether the team has put this very file there, as it may have with a wheel."""
    return isinstance(content, Path) and path.is_file() and filecmp.cmp(path, content, shallow=False)


def _is_file(content: str | Path) -> bool:
    return isinstance(content, str) or content.is_symlink() or not content.is_dir()
