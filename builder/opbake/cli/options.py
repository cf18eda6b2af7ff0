"""What several commands share."""

import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from opbake.model.choices import EngineName, Pull, Required
from opbake.model.errors import BadInput
from opbake.model.release import json_text

if TYPE_CHECKING:
    from opbake.matrix import Matrix
    from opbake.model.platforms import Platform

MatrixOption = Annotated[
    Path | None,
    Option("--matrix", metavar="FILE", help="The matrix. Default: the nearest matrix.yaml in the repository."),
]
AccelOption = Annotated[
    list[str] | None, Option("--accel", metavar="NAME", help="Only targets for cuda, rocm, gaudi or cpu.")
]
TargetOption = Annotated[
    list[str] | None, Option("--target", metavar="GLOB", help="Only targets whose id or name matches.")
]
PlatformOption = Annotated[
    list[str] | None, Option("--platform", metavar="NAME", help="Only targets for linux/amd64 or linux/arm64.")
]
ImagePlatformOption = Annotated[
    str | None,
    Option("--platform", metavar="NAME", help="Which image of a multi-platform tag to take. Default: the engine's."),
]
EngineOption = Annotated[
    EngineName | None,
    Option(
        "--engine",
        envvar="OPBAKE_ENGINE",
        case_sensitive=False,
        help="The container engine. Default: the first that works.",
    ),
]
PullOption = Annotated[Pull, Option("--pull", envvar="OPBAKE_PULL", case_sensitive=False, help="When to pull images.")]
RequireOption = Annotated[
    Required, Option("--require", case_sensitive=False, help="The proof that every op must reach.")
]
CacheOption = Annotated[
    Path | None,
    Option(
        "--cache-dir", envvar="OPBAKE_CACHE_DIR", metavar="DIR", help="The compiler cache. Default: ~/.cache/opbake."
    ),
]
LockedOption = Annotated[bool, Option("--locked", help="Refuse a target whose lock is missing or stale.")]
RefreshOption = Annotated[
    bool, Option("--refresh", help="Upgrade the image's OS packages, even if its layers are cached.")
]
MarkdownOption = Annotated[bool, Option("--markdown", help="Print Markdown, for a pull request or a ticket.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object.")]


def separate(values: Iterable[str] | None) -> list[str]:
    """Split an option's values. It may be repeated, or given a list."""
    from opbake.matrix.values import words

    return words(list(values or ()))


def interpreter(typed: str) -> Path:
    python = shutil.which(Path(typed, "bin/python3") if Path(typed).is_dir() else typed)
    if not python:
        raise BadInput("bad-option", f"{typed} is not a Python.", "Name a virtualenv or its bin/python.")
    return Path(python).absolute()


def platforms_named(typed: list[str] | None) -> "list[Platform]":
    from opbake.model.platforms import find_platform

    return list(map(find_platform, separate(typed)))


def selected(
    path: Path | None, accelerators: list[str] | None, globs: list[str] | None, platforms: list[str] | None = None
) -> "Matrix":
    """Load the matrix, and keep the targets that the options choose."""
    from opbake.matrix import load_matrix
    from opbake.model.accelerators import find_accelerator

    wanted = [find_accelerator(name) for typed in accelerators or () for name in typed.split(",")]
    matrix = load_matrix(path)
    if matrix.is_packaged:
        print("No matrix.yaml was found, so the packaged matrix is in use. `opbake init` writes one.", file=sys.stderr)
    chosen = matrix.select(wanted, [glob for typed in globs or () for glob in typed.split(",")])
    chosen = chosen.on_platforms(platforms_named(platforms))
    chosen.refuse_missing_sources()
    return chosen


def refuse_two_formats(markdown: bool, json: bool) -> None:
    if markdown and json:
        raise BadInput("bad-option", "--markdown and --json both ask for standard output.", "Give one of them.")


def print_json(fields: Mapping[str, object]) -> None:
    print(json_text(fields))
