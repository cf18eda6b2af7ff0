"""One entry of `pip:`, or one line of a requirements file, read as pip reads it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from opbake.host.files import read_text
from opbake.matrix.keys import ExtensionEntry
from opbake.matrix.requirements.formats import is_lock_file, refuse_other_format
from opbake.matrix.requirements.projects import ARCHIVE_SUFFIXES, local_package
from opbake.matrix.urls import check_url, without_secrets
from opbake.model.errors import InvalidValue
from opbake.model.packages import LocalPackage

MAX_LIST_BYTES = 16 << 20

_SHORT = {"r": "requirement", "c": "constraint", "e": "editable", "b": "build-constraint"}
_INCLUDING = ("requirement", "constraint", "build-constraint")
_WITHOUT_EFFECT = ("require-hashes", "prefer-binary", "use-feature")
_OPTION = re.compile(r"--(?P<long>[\w-]+)[= ]?(?P<value>.*)|-(?P<short>\w)(?P<rest>.*)")
_NAMED = re.compile(r"(?P<name>[A-Za-z0-9][\w.-]*) ?(?P<extras>\[[^\]]*\])? ?@ ?(?P<place>.+)")
_PATH = re.compile(r"(?P<path>.+?)(?P<extras>\[[^\]]*\])?")


@dataclass(frozen=True)
class Wanted:
    requirement: Requirement
    hashes: tuple[str, ...] = ()
    local: LocalPackage | None = None

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def is_placed(self) -> bool:
        """Tell whether it comes from a path or a URL, and not from an index."""
        return bool(self.local or self.requirement.url)


class Origin(NamedTuple):
    line: int
    text: str
    file: str = ""
    """Empty for the matrix itself."""


@dataclass(frozen=True)
class Item:
    wanted: Wanted
    origin: Origin
    is_constraint: bool = False
    is_dependency: bool = False
    """A local package, a group or a lock file asks for it."""
    extension: ExtensionEntry | None = None
    is_installed: bool = True
    """False for a uv project that is only a list of dependencies."""


@dataclass(frozen=True)
class Include:
    path: str
    kind: str
    """The long name of the option that includes it."""


@dataclass(frozen=True)
class Group:
    folder: Path
    name: str


def parse_line(
    text: str, folders: tuple[Path, ...], names: Mapping[str, str]
) -> Wanted | Include | Group | tuple[str, ...]:
    """Read one line. A tuple holds options for uv.

    A local path is looked for in each of `folders`. `names` has the package that the matrix takes from each repository.
    """
    text = " ".join(text.split())
    option = _OPTION.fullmatch(text)
    if not option:
        return _wanted(text, folders, names)
    name = option["long"] or _SHORT.get(option["short"], option["short"])
    value = (option["value"] or option["rest"] or "").strip().strip("\"'")
    if name == "editable":
        return _wanted(value, folders, names)
    _refuse_variables(text)
    if name.removesuffix("s") in _INCLUDING and value:
        if "://" in value:
            raise InvalidValue("A file at a URL could change unseen.", "Save it beside the matrix, and give its path.")
        return Include(value, name.removesuffix("s"))
    if name == "group" and value:
        file, _, group = value.replace("\\", "/").rpartition(":")
        return Group(folders[0] / file.removesuffix("pyproject.toml"), canonicalize_name(group))
    if name in ("no-binary", "only-binary") and re.fullmatch(r"[\w.,:-]+", value):
        return tuple(f"--{name}={package}" for package in value.split(","))
    if name in ("no-sources", "no-config") and not value:
        return (f"--{name}",)
    if name == "no-sources-package" and value:
        return (f"--{name}={canonicalize_name(value)}",)
    if name == "pre":
        return ("--prerelease=allow",)
    if name in _WITHOUT_EFFECT:
        return ()
    fix = "Remove it. opbake takes -r FILE, -c FILE, --build-constraint FILE, --group NAME, -e, --pre and --no-binary."
    raise InvalidValue("opbake does not take this option.", fix)


def git_source(url: str) -> tuple[str, str]:
    """Split a URL into its repository, spelled in one way, and the commit, tag or branch that it names."""
    address, _, fragment = without_secrets(url).partition("#")
    host, _, path = address.rpartition("://")[2].partition("/")
    path, _, ref = path.partition("@")
    subdirectory = "".join(parse_qs(fragment).get("subdirectory", ()))
    return f"{host}/{path.rstrip('/').removesuffix('.git')}#{subdirectory}".lower(), ref


def _refuse_variables(text: str) -> None:
    if "${" in text:
        raise InvalidValue("Variables are not expanded here.", "Write the value out, and put credentials in ~/.netrc.")


def _wanted(text: str, folders: tuple[Path, ...], names: Mapping[str, str]) -> Wanted:
    text, dashes, options = text.partition(" --")
    hashes = _hashes(dashes + options)
    # pip needs a space before the marker only after a URL, which may hold a semicolon.
    text, *markers = re.split(r" ;|; " if "://" in text else ";", text, maxsplit=1)
    text, marker = text.strip(), "".join(f" ; {condition}" for condition in markers)
    named = _NAMED.fullmatch(text)
    name, extras, place = (named["name"], named["extras"] or "", named["place"]) if named else ("", "", text)
    if "://" in place and git_source(place)[0] in names:
        egg_extras = "".join(re.findall(r"egg=[\w.-]+(\[.*?\])", place))
        return Wanted(parse_requirement(names[git_source(place)[0]] + (extras or egg_extras) + marker))
    _refuse_variables(text)
    if place.startswith("file:"):
        path = unquote(urlsplit(place).path)
        # Any other is a file of the base image.
        place = path if any((folder / path).exists() for folder in folders) else place
    if re.match(r"[\w+]+:/", place):
        check_url(place)
        return Wanted(parse_requirement(f"{name or _name_in(place)}{extras} @ {place}{marker}"), hashes)
    if not named:
        _refuse_file(place, folders)
    if named or _is_path(place):
        local = _local(place, name, extras, folders)
        return Wanted(parse_requirement(local.requirement + marker), hashes, local)
    return Wanted(parse_requirement(place + marker), hashes)


def _refuse_file(typed: str, folders: tuple[Path, ...]) -> None:
    """Stop at the name of a file that lists packages. A package's own name may also have a dot, as ruamel.yaml has."""
    path = PurePath(typed.replace("\\", "/"))
    file = next((folder / path for folder in folders if (folder / path).is_file()), None)
    has_data = path.suffix in (".yml", ".yaml", ".toml", ".lock", ".json", ".txt", ".in")
    if (file or has_data) and not is_lock_file(path):
        refuse_other_format(path, read_text(file, MAX_LIST_BYTES) if file and has_data else "")
    if (file and has_data) or re.fullmatch(r"[\w./~-]+\.(txt|in|lock|toml)", str(path)):
        raise InvalidValue("This looks like a file that lists packages, not a package.", f"Write `-r {path}`.")


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        hint = "Write one requirement in each item, like transformers>=5 or name @ git+https://host/repo@commit."
        raise InvalidValue(f"It is not a pip requirement: {str(error).splitlines()[0]}.", hint) from None


def _hashes(options: str) -> tuple[str, ...]:
    words = options.replace("--hash ", "--hash=").split()
    others = [word for word in words if not re.fullmatch(r"--hash=sha256:[0-9a-f]{64}", word)]
    if others:
        hint = "After a requirement, write only --hash=sha256:DIGEST. Build settings go under env: of an extension."
        raise InvalidValue(f"opbake does not take {shlex.quote(others[0][:40])} here.", hint)
    return tuple(word.rpartition(":")[2] for word in words)


def _name_in(url: str) -> str:
    parts = urlsplit(url)
    if egg := parse_qs(parts.fragment).get("egg"):
        return egg[0]
    if archive := re.fullmatch(r"(.+?)-\d.*\.(whl|tar\.gz|zip)", unquote(parts.path).rpartition("/")[2]):
        return archive[1]
    if git_source(url)[0].endswith("/deepspeed#"):
        return "deepspeed"
    fix = "Write `NAME @ URL` under pip:, in place of this line or beside the file that holds it."
    raise InvalidValue("The URL does not say which package it is.", fix)


def _is_path(text: str) -> bool:
    return (
        text.startswith((".", "~")) or "/" in text or "\\" in text or text.partition("[")[0].endswith(ARCHIVE_SUFFIXES)
    )


def _local(text: str, name: str, extras: str, folders: tuple[Path, ...]) -> LocalPackage:
    parts = _PATH.fullmatch(text)
    assert parts
    typed, extras = parts["path"].replace("\\", "/"), extras or parts["extras"] or ""
    candidates = [folder / Path(typed).expanduser() for folder in folders]
    path = next(filter(Path.exists, candidates), None)
    if path is None:
        kind = "wheel" if typed.endswith(".whl") else "file or folder"
        hint = f"Give its path from the matrix's folder, as in ./{Path(typed).name}, or write only a package's name."
        raise InvalidValue(f"This names a local {kind}, which does not exist.", hint)
    return local_package(path, name, tuple(sorted(re.findall(r"[\w.-]+", extras))))
