"""What a project or a wheel declares about itself, read without running any of its code."""

import ast
import configparser
import email
import hashlib
import re
import tomllib
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from opbake.host.files import read_text, sha256_of
from opbake.model.errors import InvalidValue
from opbake.model.packages import LocalPackage, Markers, applies

ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".zip")
_DECLARING_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "hatch_build.py", "pdm_build.py")
_GIT_PLUGIN = re.compile(r"(\b|_)(scm|vcs|git|pbr|dunamai|miniver|versioneer|versioning(it)?)(\b|_)", re.IGNORECASE)
_PDM_FROM_GIT = re.compile(r"""\bsource *= *["']scm["']""")
_GIT_IN_SCRIPT = re.compile(r"""setuptools[-_](scm|git)|use_scm_version|versioneer|versioningit|\bpbr\b|["']git["' ]""")
_BRANCH_SCHEME = re.compile(r"release-branch|simplified-semver|\{+ *branch|--abbrev-ref|--show-current")


class Declared(NamedTuple):
    name: str = ""
    version: str = ""
    requires: tuple[str, ...] | None = None
    """As in a wheel's metadata, or None if only the build backend can tell."""
    extras: tuple[str, ...] = ()


def local_package(path: Path, name: str, extras: tuple[str, ...]) -> LocalPackage:
    """Open a project or an archive. `name` is the one that the requirement gives, if any."""
    if path.is_dir():
        declared = _of_build_files(path)
        declaration = _hash_of_declaring_files(path) if declared.requires is None else ""
    else:
        declared, declaration = _of_archive(path), sha256_of(path)
    if not (name or declared.name):
        raise InvalidValue("Its name cannot be read without running setup.py.", "Write it as `NAME @ ./PATH`.")
    if name and declared.name and canonicalize_name(name) != canonicalize_name(declared.name):
        raise InvalidValue(f"That path holds {declared.name}, not {name}.", "Correct the name or the path.")
    name = canonicalize_name(name or declared.name)
    _check_extras(name, extras, declared)
    package = LocalPackage(name, path, _normalized(declared.version), extras, declared.requires, declaration)
    if path.is_dir() and _asks_git(path):
        asks_branch = any(_BRANCH_SCHEME.search(_text_of(path / file)) for file in _BUILD_FILES)
        return replace(package, asks_git=True, asks_branch=asks_branch)
    return package


def _check_extras(name: str, extras: tuple[str, ...], declared: Declared) -> None:
    if declared.requires is None:
        return
    offered = sorted({canonicalize_name(extra) for extra in declared.extras})
    for extra in extras:
        if canonicalize_name(extra) not in offered:
            fix = f"Choose from {', '.join(offered)}." if offered else "It has none, so remove the brackets."
            raise InvalidValue(f"{name} has no extra named {extra!r}.", fix)


def _asks_git(folder: Path) -> bool:
    pyproject = read_toml(folder / "pyproject.toml")
    if _GIT_PLUGIN.search(str(pyproject.get("build-system", ""))):
        return True
    if _PDM_FROM_GIT.search(_text_of(folder / "pyproject.toml")):
        return True
    return any(_GIT_IN_SCRIPT.search(_text_of(folder / file)) for file in _BUILD_FILES if file != "pyproject.toml")


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. One that does not exist is empty."""
    try:
        return tomllib.loads(_text_of(path))
    except tomllib.TOMLDecodeError as error:
        raise InvalidValue(f"{path} cannot be read: {error}", "Correct that file.") from None


def declared_by(folder: Path) -> Declared:
    """Read an unpacked source archive, or a clone."""
    if (folder / "PKG-INFO").is_file():
        return _of_metadata(read_text(folder / "PKG-INFO"), folder)
    return _of_build_files(folder)


def _of_build_files(folder: Path) -> Declared:
    """Read a project. If it began as a source archive, its PKG-INFO may be out of date, and only gives the name."""
    if not any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InvalidValue("That folder has no pyproject.toml or setup.py.", "Name the project's own folder.")
    try:
        pyproject = read_toml(folder / "pyproject.toml")
        if "project" in pyproject:
            return _of_project_table(pyproject["project"])
        config = configparser.RawConfigParser(strict=False)
        config.read_string(_text_of(folder / "setup.cfg"))
        name = (
            _setup_name(_text_of(folder / "setup.py"))
            or pyproject.get("tool", {}).get("poetry", {}).get("name")
            or config.get("metadata", "name", fallback="")
            or email.message_from_string(_text_of(folder / "PKG-INFO")).get("Name", "")
        )
        return Declared(str(name))
    except (configparser.Error, SyntaxError, TypeError, AttributeError) as error:
        raise InvalidValue(f"The project's metadata cannot be read: {error}", "Correct that file.") from None


def implied_extras(name: str, requires: tuple[str, ...], extras: tuple[str, ...], markers: Markers) -> frozenset[str]:
    """Return these extras, and the other extras of the same project that they ask for."""
    chosen = frozenset(map(canonicalize_name, extras))
    for requirement in map(Requirement, requires):
        more = set(map(canonicalize_name, requirement.extras)) - chosen
        if more and canonicalize_name(requirement.name) == name and applies(requirement, markers, chosen):
            return implied_extras(name, requires, (*extras, *more), markers)
    return chosen


def requirements_of(
    name: str, requires: tuple[str, ...], extras: tuple[str, ...], markers: Markers
) -> list[Requirement]:
    """Return the requirements that apply to these extras in the image, without their markers."""
    chosen = implied_extras(name, requires, extras, markers)
    applying = []
    for requirement in map(Requirement, requires):
        if canonicalize_name(requirement.name) != name and applies(requirement, markers, chosen):
            requirement.marker = None
            applying.append(requirement)
    return applying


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
    if source and not requires:
        for listing in source.glob("*.egg-info/requires.txt"):
            requires = read_text(listing).partition("\n[")[0].splitlines()
    checked = _checked(list(filter(str.strip, requires)))
    extras = (*fields.get_all("Provides-Extra", []), *re.findall(r'extra == "(.+?)"', " ".join(checked)))
    return Declared(fields["Name"] or "", fields["Version"] or "", checked, extras)


def _of_project_table(project: dict[str, Any]) -> Declared:
    name, version = str(project.get("name", "")), str(project.get("version", ""))
    if {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
        return Declared(name, version)
    requires = list(_checked(project.get("dependencies", [])))
    optional = project.get("optional-dependencies", {})
    for extra, texts in optional.items():
        for requirement in map(Requirement, _checked(texts)):
            condition = f"extra == {extra!r}"
            if requirement.marker:
                condition = f"({requirement.marker}) and {condition}"
            requirement.marker = None
            requires.append(f"{requirement} ; {condition}")
    return Declared(name, version, tuple(requires), tuple(optional))


def _checked(requirements: list[str]) -> tuple[str, ...]:
    try:
        return tuple(str(Requirement(text)) for text in requirements)
    except InvalidRequirement as error:
        message = f"One of its requirements is not valid: {str(error).splitlines()[0]}."
        raise InvalidValue(message, "Correct it in the project's metadata.") from None


def _setup_name(source: str) -> object:
    """Return the `name=` of the call to setup(), if it is a string or a constant of the module."""
    tree = ast.parse(source)
    constants = {ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"))
    for value in (keyword.value for call in calls for keyword in call.keywords if keyword.arg == "name"):
        value = constants.get(ast.unparse(value), value)
        if isinstance(value, ast.Constant):
            return value.value
    return None
