"""One entry of `pip:`, or one line of a requirements file, read as pip reads it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from opbake.matrix.requirements.projects import ARCHIVE_SUFFIXES, local_package
from opbake.matrix.urls import check_url
from opbake.model.errors import InvalidValue
from opbake.model.packages import LocalPackage

_MACHINE_SETTINGS = {
    "index-url": "Set PIP_INDEX_URL, or index-url in pip.conf. For torch's own index, use the key torch_index:.",
    "extra-index-url": "Set PIP_EXTRA_INDEX_URL, or extra-index-url in pip.conf. For torch's, use torch_index:.",
    "find-links": "Set PIP_FIND_LINKS, or find-links in pip.conf.",
    "trusted-host": "Set PIP_TRUSTED_HOST, or trusted-host in pip.conf.",
    "no-index": "Set PIP_INDEX_URL and PIP_FIND_LINKS to where the packages are.",
}
_SHORT = {"r": "requirement", "c": "constraint", "e": "editable", "i": "index-url", "f": "find-links"}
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


@dataclass(frozen=True)
class Include:
    path: str
    is_constraints: bool


def parse_line(text: str, folders: tuple[Path, ...]) -> Wanted | Include | tuple[str, ...]:
    """Read one line. A tuple holds options for uv. A local path is looked for in each of `folders`."""
    text = " ".join(text.split())
    if "${" in text:
        raise InvalidValue("Variables are not expanded here.", "Write the value out, and put credentials in ~/.netrc.")
    option = _OPTION.fullmatch(text)
    if not option:
        return _wanted(text, folders)
    name = option["long"] or _SHORT.get(option["short"], option["short"])
    value = (option["value"] or option["rest"] or "").strip().strip("\"'")
    if name in _MACHINE_SETTINGS:
        raise InvalidValue(f"--{name} is a setting of the machine, not of the image.", _MACHINE_SETTINGS[name])
    if name in ("requirement", "constraint") and value and "://" not in value:
        return Include(value, name == "constraint")
    if name == "editable":
        return _wanted(value, folders)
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
    raise InvalidValue("opbake does not take this option.", "It takes -r FILE, -c FILE, -e, --pre and --no-binary.")


def _wanted(text: str, folders: tuple[Path, ...]) -> Wanted:
    text, dashes, options = text.partition(" --")
    hashes = _hashes(dashes + options)
    # pip needs a space before the marker only after a URL, which may hold a semicolon.
    text, *markers = re.split(r" ;|; " if "://" in text else ";", text, maxsplit=1)
    text, marker = text.strip(), "".join(f" ; {condition}" for condition in markers)
    named = _NAMED.fullmatch(text)
    name, extras, place = (named["name"], named["extras"] or "", named["place"]) if named else ("", "", text)
    if place.startswith("file:"):
        path = unquote(urlsplit(place).path)
        # Any other is a file of the base image.
        place = path if any((folder / path).exists() for folder in folders) else place
    if re.match(r"[\w+]+:/", place):
        check_url(place)
        return Wanted(parse_requirement(f"{name or _name_in(place)}{extras} @ {place}{marker}"), hashes)
    if named or _is_path(place):
        local = _local(place, name, extras, folders)
        return Wanted(parse_requirement(local.requirement + marker), hashes, local)
    if re.fullmatch(r"[\w.-]+\.(txt|in|lock)", place):
        raise InvalidValue("This looks like a requirements file, not a package.", f"Write `-r {place}`.")
    return Wanted(parse_requirement(place + marker), hashes)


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
    raise InvalidValue("The URL does not say which package it is.", "Write it as `NAME @ URL`.")


def _is_path(text: str) -> bool:
    return (
        text.startswith((".", "~")) or "/" in text or "\\" in text or text.partition("[")[0].endswith(ARCHIVE_SUFFIXES)
    )


def _local(text: str, name: str, extras: str, folders: tuple[Path, ...]) -> LocalPackage:
    parts = _PATH.fullmatch(text)
    assert parts
    typed, extras = parts["path"].replace("\\", "/"), extras or parts["extras"] or ""
    if typed.endswith((".txt", ".in")):
        raise InvalidValue("This looks like a requirements file, not a package.", f"Write `-r {typed}`.")
    candidates = [folder / Path(typed).expanduser() for folder in folders]
    path = next(filter(Path.exists, candidates), None)
    if path is None:
        kind = "wheel" if typed.endswith(".whl") else "file or folder"
        hint = f"Give its path from the matrix's folder, as in ./{Path(typed).name}, or write only a package's name."
        raise InvalidValue(f"This names a local {kind}, which does not exist.", hint)
    return local_package(path, name, tuple(sorted(re.findall(r"[\w.-]+", extras))))
