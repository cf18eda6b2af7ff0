"""What a project or a wheel declares about itself, read without running any of its code."""

import ast
import configparser
import email
import hashlib
import tomllib
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from opbake.host.files import read_text, sha256_of
from opbake.model.errors import InvalidValue
from opbake.model.packages import LocalPackage, applies

ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")
_DECLARING_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt")


class Declared(NamedTuple):
    name: str = ""
    version: str = ""
    requires: tuple[str, ...] | None = None
    """As in a wheel's metadata, or None if only the build backend can tell."""


def local_package(path: Path, name: str, extras: tuple[str, ...]) -> LocalPackage:
    """`name` is the one that the requirement gives, if any."""
    if path.is_dir():
        declared = declared_by(path)
        declaration = _hash_of_declaring_files(path) if declared.requires is None else ""
    else:
        declared, declaration = _of_archive(path), sha256_of(path)
    if not (name or declared.name):
        raise InvalidValue("Its name cannot be read without running setup.py.", "Write it as `NAME @ ./PATH`.")
    if name and declared.name and canonicalize_name(name) != canonicalize_name(declared.name):
        raise InvalidValue(f"That path holds {declared.name}, not {name}.", "Correct the name or the path.")
    name = canonicalize_name(name or declared.name)
    return LocalPackage(name, path, _normalized(declared.version), extras, declared.requires, declaration)


def declared_by(folder: Path) -> Declared:
    """`folder` is a project, or a source archive that has been unpacked."""
    if (folder / "PKG-INFO").is_file():
        return _of_metadata(read_text(folder / "PKG-INFO"), folder)
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InvalidValue("That folder has no pyproject.toml or setup.py.", "Name the project's own folder.")
    try:
        pyproject = tomllib.loads(_text_of(folder / "pyproject.toml"))
        if "project" in pyproject:
            return _of_project_table(pyproject["project"])
        config = configparser.RawConfigParser(strict=False)
        config.read_string(_text_of(folder / "setup.cfg"))
        others = {"name": config.get("metadata", "name", fallback=""), **pyproject.get("tool", {}).get("poetry", {})}
        return Declared(str(_setup_name(_text_of(folder / "setup.py")) or others["name"]))
    except (tomllib.TOMLDecodeError, configparser.Error, SyntaxError, TypeError, AttributeError) as error:
        raise InvalidValue(f"The project's metadata cannot be read: {error}", "Correct that file.") from None


def requirements_of(name: str, requires: tuple[str, ...], extras: tuple[str, ...], python: str) -> list[Requirement]:
    """Those that apply to these extras in the image. An extra may ask for other extras of the same project."""
    parsed, chosen = list(map(Requirement, requires)), frozenset(extras)
    applying = [each for each in parsed if applies(each, python, chosen)]
    own = [each for each in applying if canonicalize_name(each.name) == name]
    if more := {extra for each in own for extra in each.extras} - chosen:
        return requirements_of(name, requires, (*extras, *more), python)
    for requirement in applying:
        requirement.marker = None
    return [each for each in applying if canonicalize_name(each.name) != name]


def _text_of(path: Path) -> str:
    return read_text(path) if path.is_file() else ""


def _normalized(version: str) -> str:
    try:
        return str(Version(version))
    except InvalidVersion:
        return ""


def _hash_of_declaring_files(folder: Path) -> str:
    files = sorted(path for pattern in _DECLARING_FILES for path in folder.glob(pattern))
    return hashlib.sha256(repr(list(map(read_text, files))).encode()).hexdigest()


def _of_archive(path: Path) -> Declared:
    try:
        if path.suffix != ".whl":
            name, version = parse_sdist_filename(path.name)
            return Declared(name, str(version))
        parse_wheel_filename(path.name)
        with zipfile.ZipFile(path) as wheel:
            (metadata,) = (
                name for name in wheel.namelist() if name.endswith(".dist-info/METADATA") and name.count("/") == 1
            )
            return _of_metadata(wheel.read(metadata).decode(errors="replace"))
    except (ValueError, zipfile.BadZipFile):
        hint = "Keep the file's name as it was built, and check that the file is whole."
        raise InvalidValue("That file is not a valid wheel or source archive.", hint) from None


def _of_metadata(text: str, source: Path | None = None) -> Declared:
    fields = email.message_from_string(text)
    requires = fields.get_all("Requires-Dist", [])
    # Older source archives list them only here, with the extras after a blank line.
    for listing in source.glob("*.egg-info/requires.txt") if source and not requires else ():
        requires = read_text(listing).partition("\n[")[0].splitlines()
    return Declared(fields["Name"] or "", fields["Version"] or "", _checked(list(filter(str.strip, requires))))


def _of_project_table(project: dict[str, Any]) -> Declared:
    name, version = str(project.get("name", "")), str(project.get("version", ""))
    if {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
        return Declared(name, version)
    requires = list(_checked(project.get("dependencies", [])))
    for extra, texts in project.get("optional-dependencies", {}).items():
        for requirement in map(Requirement, _checked(texts)):
            marker, requirement.marker = requirement.marker, None
            requires.append(f"{requirement} ; {f'({marker}) and ' if marker else ''}extra == {extra!r}")
    return Declared(name, version, tuple(requires))


def _checked(requirements: list[str]) -> tuple[str, ...]:
    try:
        return tuple(str(Requirement(each)) for each in requirements)
    except InvalidRequirement as error:
        message = f"One of its requirements is not valid: {str(error).splitlines()[0]}."
        raise InvalidValue(message, "Correct it in the project's metadata.") from None


def _setup_name(source: str) -> object:
    """The `name=` of the call to setup(), if it is a string or a constant of the module."""
    tree = ast.parse(source)
    constants = {ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"))
    for value in (keyword.value for call in calls for keyword in call.keywords if keyword.arg == "name"):
        if isinstance(value := constants.get(ast.unparse(value), value), ast.Constant):
            return value.value
    return None
