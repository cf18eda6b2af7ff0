"""uv's options, from its files and its variables."""

import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from opbake.host.files import config_home, read_text, system_config_folders
from opbake.host.settings.pip_config import Option
from opbake.model.errors import BadInput

# The others have had their effect on the lock file, or are read with it.
_AFTER_LOCKING = re.compile(
    r"(default-|explicit-|no-|proxy-)?index|(extra-)?index-url|find-links|allow-insecure-host|(no|only)-(binary|build)"
    r"(-package)?"
)
_PATH_OPTIONS = ("find-links", "index-url", "extra-index-url")


def uv_options(
    folder: Path | None, locked: Collection[Path] = (), *, reads_tool_uv: bool = True
) -> defaultdict[str, list[Option]]:
    """Return every value of each option, in uv's order: variables, then the project's, user's and system's file.

    The project's file is the one nearest to `folder`. If a lock file lies beside it, its folder is among `locked`.
    """
    options = defaultdict[str, list[Option]](list)
    for variable, value in os.environ.items():
        if variable.startswith("UV_") and value:
            name = variable.removeprefix("UV_").lower().replace("_", "-")
            words = value.replace(",", " ") if name == "find-links" else value
            if name in ("index", "default-index"):
                words = " ".join(map(_with_login, value.split()))
            options[name].append(Option(words, variable))
    for path, table in _tables(folder, reads_tool_uv):
        try:
            for name, value in _entries(table | table.get("pip", {}), path.parent):
                if path.parent not in locked or _AFTER_LOCKING.fullmatch(name):
                    options[name].append(Option(value, f"{name} in {path}"))
        except (AttributeError, KeyError, TypeError):
            raise _malformed(path) from None
    return options


def _entries(table: dict[str, Any], folder: Path) -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        items = value if isinstance(value, list) else [value]
        for item in items:
            if name == "index":
                yield from _index(item, folder)
            elif name in _PATH_OPTIONS:
                yield name, _located(item, folder)
            elif item:
                yield name, str(item)


def _index(index: dict[str, Any], folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the option that an `[[index]]` stands for. An explicit one serves only the packages tied to it."""
    url = _with_login(f"{index.get('name', 'unnamed')}={_located(index['url'], folder)}")
    if index.get("explicit"):
        yield "explicit-links" if index.get("format") == "flat" else "explicit-index", url
    elif index.get("format") == "flat":
        yield "find-links", url
    else:
        yield "default-index" if index.get("default") else "index", url


def _located(location: str, folder: Path) -> str:
    return location if ":/" in location else (folder / Path(location).expanduser()).as_uri()


def _with_login(index: str) -> str:
    """Turn `name=URL` into a URL with the login that uv's variables give for that name."""
    named = re.fullmatch(r"([\w.-]+)=(.*)", index)
    if not named:
        return index
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", named[1]).upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (user or password):
        return named[2]
    return re.sub(r"^(https?://)([^/]*@)?", rf"\g<1>{user}:{password}@", named[2])


def _tables(folder: Path | None, reads_tool_uv: bool) -> Iterator[tuple[Path, dict[str, Any]]]:
    named = os.environ.get("UV_CONFIG_FILE")
    if named:
        yield Path(named).absolute(), _parse(Path(named))
        return
    if Option(os.environ.get("UV_NO_CONFIG", "")).is_on:
        return
    if folder:
        yield from _project_table(folder.resolve(), reads_tool_uv)
    user = config_home() / "uv/uv.toml"
    system = [folder / "uv/uv.toml" for folder in (*system_config_folders(), Path("/etc"))]
    for path in (user, *[path for path in system if path.is_file()][:1]):
        if path.is_file():
            yield path, _parse(path)


def _project_table(start: Path, reads_tool_uv: bool) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the nearest uv.toml, or pyproject.toml with `[tool.uv]`, from the matrix's folder upwards."""
    for folder in (start, *start.parents):
        own, project_file = folder / "uv.toml", folder / "pyproject.toml"
        if own.is_file():
            yield own, _parse(own)
            return
        # A broken file that has nothing for uv is not refused.
        if reads_tool_uv and project_file.is_file() and "tool.uv" in read_text(project_file):
            tools = _parse(project_file).get("tool", {})
            if "uv" in tools:
                yield project_file, tools["uv"]
                return


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path)) if str(path) != os.devnull else {}
    except tomllib.TOMLDecodeError:
        raise _malformed(path) from None


def _malformed(path: Path) -> BadInput:
    fix = "Correct the file, or set UV_NO_CONFIG=1 to use none of uv's files."
    return BadInput("invalid-settings", f"{path} is malformed: uv's options cannot be read from it.", fix)
