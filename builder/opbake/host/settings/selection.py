"""The options of pip and uv that change which releases are installed. Each is obeyed or refused, never dropped."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from opbake.host.files import logical_lines, read_text
from opbake.host.settings.pip_config import Option
from opbake.model.errors import BadInput

# The options that opbake cannot obey, and what to write in their place.
_REFUSED = {
    "requirement editable group extra all-extras": "List those packages under pip: in the matrix.",
    "override override-dependencies exclude exclude-dependencies excludes no-deps only-deps dependency-metadata": (
        "An image must meet all its packages' requirements. Choose versions under pip: in the matrix."
    ),
    "build-constraint build-constraint-dependencies": "Write `--build-constraint FILE` under pip: in the matrix.",
    "config-settings config-settings-package extra-build-variables": (
        "Build that package's wheel yourself, and list the wheel under pip: in the matrix."
    ),
    "ignore-requires-python platform python-platform python-version implementation abi": (
        "The matrix's python: and base: decide which files fit."
    ),
    "prefer-binary": "Write `--only-binary NAME` under pip: in the matrix.",
    "resolution all-releases only-final prerelease-package exclude-newer-package": (
        "Pin those versions under pip: in the matrix."
    ),
    "index-strategy": "A package comes from the first index that has it, so put the indexes in that order.",
    "torch-backend": "Write torch_index: in the matrix.",
    "offline": "To use no index, set PIP_NO_INDEX=1, and name a folder of wheels in PIP_FIND_LINKS.",
    "proxy-index": "Name that index in UV_DEFAULT_INDEX.",
}
_AS_OPBAKE_DOES = {("resolution", "highest"), ("index-strategy", "first-index")}
_MOST_NESTED_FILES = 20

Options = Mapping[str, list[Option]]


class Constraint(NamedTuple):
    requirement: Requirement
    source: str


def refuse_unsupported(options: Options) -> None:
    for names, instead in _REFUSED.items():
        for name in names.split():
            # The first value is the one that counts, so a variable can turn a file's option off.
            for option in options.get(name, [])[:1]:
                if option.is_on and (name, option.value) not in _AS_OPBAKE_DOES:
                    message = f"{option.source} changes what is installed, and opbake cannot obey it."
                    fix = f"Remove that setting. {instead}"
                    if option.source.endswith("pyproject.toml"):
                        fix += " Or run `uv lock` and write `-r uv.lock` under pip:, or add `--no-config` there."
                    raise BadInput("invalid-settings", message, fix)


def resolver_options(options: Options) -> Iterator[str]:
    """Yield the options that uv can take over, as its command line spells them."""
    first = {name: values[0] for name, values in options.items() if values and values[0].is_on}
    if "prerelease" in first:
        yield f"--prerelease={first['prerelease'].value}"
    elif "pre" in first:
        yield "--prerelease=allow"
    cutoff = first.get("exclude-newer") or first.get("uploaded-prior-to")
    if cutoff:
        yield f"--exclude-newer={cutoff.value}"
    for flag, spellings in (("no-binary", "no-binary"), ("only-binary", "only-binary no-build")):
        for name in (spelling + suffix for spelling in spellings.split() for suffix in ("", "-package")):
            values = " ".join(option.value for option in options[name]) if name in first else ""
            for package in values.replace(",", " ").split():
                yield f"--{flag}={':all:' if package.lower() in ('1', 'true') else package}"


def constraints(options: Options) -> Iterator[Constraint]:
    for option in options.get("constraint", []):
        for path in option.value.split():
            yield from _constraints_in(path, option.source, _MOST_NESTED_FILES)
    for option in options.get("constraint-dependencies", []):
        yield _constraint(option.value, option.source)


def _constraints_in(location: str, source: str, depth: int) -> Iterator[Constraint]:
    path = Path(location.removeprefix("file://")).expanduser()
    if not path.exists() or not depth:
        message = f"{source} names a constraints file that is not on this machine, or that includes itself."
        raise BadInput("invalid-settings", message, "Give the path of a file, or remove that setting.")
    text = read_text(path) if path.is_file() else ""
    for number, line in logical_lines(text):
        included = re.fullmatch(r"(?:-[cr] *|--(?:constraint|requirement)[ =]+)(\S+)", line)
        if included:
            yield from _constraints_in(str(path.parent / included[1]), source, depth - 1)
        else:
            yield _constraint(line, f"{source} ({path}, line {number})")


def _constraint(line: str, source: str) -> Constraint:
    """Read one constraint. An error does not quote it, as it may hold a password."""
    try:
        requirement = Requirement(line)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url:
        message = f"{source} has a constraint that is more than a name with versions."
        raise BadInput("invalid-settings", message, "Move URLs and hashes to a file under pip:, and remove options.")
    return Constraint(requirement, source)
