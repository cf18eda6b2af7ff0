"""Files of dependencies that are not requirements files, and what to write for each."""

import re
from pathlib import PurePath
from typing import NamedTuple

from opbake.model.errors import InvalidValue

UV_LOCK = "uv.lock"

_FROM_CONDA = "Put its Python packages in a requirements file, name that with -r, and list the rest under system:."


class _Format(NamedTuple):
    title: str
    file_name: str
    telltale: str
    """A pattern for a line that only this format has."""
    fix: str


_FORMATS = (
    _Format("a conda lock file", r".*conda-lock\.ya?ml|pixi\.lock", r"^ *(content_hash:|- conda: )", _FROM_CONDA),
    _Format("a conda environment", r".*(env|conda).*\.ya?ml", r"^(channels|dependencies): *$", _FROM_CONDA),
    _Format("a list of conda packages", "", r"^(@EXPLICIT|[\w.-]+=\d[\w.]*=\w+) *$", _FROM_CONDA),
    _Format("a pixi manifest", r"pixi\.toml", "", _FROM_CONDA),
    _Format(
        "a Pipenv file",
        r"Pipfile(\.lock)?",
        r'^\[\[source]]|^ *"pipfile-spec"',
        "Run `pipenv requirements > requirements.txt`, and write `-r requirements.txt`.",
    ),
    _Format(
        "a Poetry lock file",
        r"poetry\.lock",
        r"^content-hash = ",
        "Run `poetry export -o requirements.txt`, and write `-r requirements.txt`.",
    ),
    _Format(
        "a PDM lock file",
        r"pdm\.lock",
        r"^content_hash = ",
        "Run `pdm export -f pylock -o pylock.toml`, and write `-r pylock.toml`.",
    ),
    _Format("a uv lock file", "", r"^\[\[package]]", "Call it uv.lock, and keep it beside its pyproject.toml."),
    _Format("a pylock file", "", r"^lock-version *=", "Call it pylock.toml or pylock.NAME.toml."),
    _Format(
        "a project's build file",
        r"pyproject\.toml|setup\.(py|cfg)",
        r"^\[(project|build-system|tool\.\w+)]",
        "Name the project's folder instead, as in `./`, or one of its dependency groups with `--group NAME`.",
    ),
    _Format("the output of `pip list`", "", r"^Package +Version\b", "Make the file with `pip freeze` instead."),
    _Format("a YAML, TOML or JSON file", "", r"\A\s*([{\[]|---$|\w+: *$)", "Name a requirements file instead."),
)


def is_lock_file(path: PurePath) -> bool:
    """Tell whether a file has the name of a uv.lock or a pylock.toml."""
    return path.name == UV_LOCK or bool(re.fullmatch(r"pylock(\.[^.]+)?\.toml", path.name))


def refuse_other_format(path: PurePath, text: str = "") -> None:
    """Stop if a file's text, or else its name, shows that it is not a requirements file."""
    by_text = (known for known in _FORMATS if known.telltale and re.search(known.telltale, text, re.MULTILINE))
    by_name = (known for known in _FORMATS if re.fullmatch(known.file_name, path.name))
    found = next(by_name, None) or next(by_text, None)
    if found:
        raise InvalidValue(f"{path.name} is {found.title}, not a requirements file.", found.fix)
