import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from opbake.cli.options import JsonOption, platforms_named, print_json, separate
from opbake.model.choices import CiService
from opbake.model.errors import BadInput


def run(
    matrix: Annotated[Path | None, Option(metavar="FILE", help="The file to write. Default: ./matrix.yaml.")] = None,
    accel: Annotated[
        list[str] | None, Option(metavar="NAME", help="Write only the target for cuda, rocm, gaudi or cpu.")
    ] = None,
    platform: Annotated[
        list[str] | None, Option(metavar="NAME", help="linux/amd64, linux/arm64 or both. Default: this machine's.")
    ] = None,
    ci: Annotated[CiService | None, Option(case_sensitive=False, help="Also write workflows for this service.")] = None,
    json: JsonOption = False,
) -> None:
    """Write a starter matrix and, if asked, CI workflows. Nothing is overwritten."""
    from opbake.cli.starter import GITLAB_INCLUDE, ci_files, ignore_dist, project_name, starter_matrix
    from opbake.matrix import MATRIX_NAMES, find_matrix, matrix_in
    from opbake.model.accelerators import find_accelerator
    from opbake.model.platforms import DEFAULT_PLATFORM, known_platform

    # Workflows are for the project that we are in. Without them, a subfolder may start a project of its own.
    existing = find_matrix() if ci else matrix_in(Path())
    path = matrix or existing or Path("matrix.yaml")
    if path.exists() and not ci:
        raise BadInput("file-exists", f"{path} already exists.", "Edit it, or name another file with --matrix.")
    if ci and path.name not in MATRIX_NAMES:
        message = f"The workflows read matrix.yaml at the root of the repository, not {path.name}."
        raise BadInput("bad-option", message, "Rename the matrix, or leave out --matrix.")
    accelerators = [find_accelerator(name).name for name in separate(accel)]
    own_platform = known_platform(os.uname().machine) or DEFAULT_PLATFORM
    platforms = list(dict.fromkeys(platforms_named(platform))) or [own_platform]
    files = {path: starter_matrix(project_name(path.parent), accelerators, platforms)}
    if ci:
        files |= ci_files(ci, path.parent)
    kept = [file for file in files if file.exists() or file.is_symlink()]
    written = [file for file in files if file not in kept]
    for file in written:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(files[file])
    written += ignore_dist(path.parent)
    if path.parent / GITLAB_INCLUDE in written:
        line = f"include: {GITLAB_INCLUDE}"
        print(f"warning: .gitlab-ci.yml is yours, so the new jobs run once you add `{line}` to it.", file=sys.stderr)
    if json:
        print_json({"matrix": str(path), "written": list(map(str, written)), "kept": list(map(str, kept))})
        return
    print(*(f"Wrote {file}." for file in written), *(f"Kept your {file}." for file in kept), sep="\n")
    print("`opbake list` shows the targets, `opbake lock` pins them, and `opbake build` builds them.")
