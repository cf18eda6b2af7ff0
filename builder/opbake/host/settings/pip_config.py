"""pip's options, from its files and its variables."""

import configparser
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from opbake.host.files import config_home, read_text, system_config_folders
from opbake.model.errors import BadInput

_INDENTED_OPTION = re.compile(r"\n[\w-]+ *=")


class Option(NamedTuple):
    value: str = ""
    source: str = ""
    """Where it was set. An error names this, because the value may hold a password."""

    @property
    def is_on(self) -> bool:
        return self.value.strip().lower() not in ("", "0", "false", "no", "off", "n", "f", ":none:")


def pip_options() -> dict[str, Option]:
    """Read the options. Variables win over `[install]`, that over `[global]`, and a later file over an earlier one."""
    files = {path: _parse(path) for path in _config_files() if path.is_file()}
    options = {}
    for section in ("global", "install"):
        for path, parser in files.items():
            if section in parser:
                for name, value in parser.items(section):
                    options[name.replace("_", "-")] = Option(value, f"{name} in {path}")
    for name, value in os.environ.items():
        if name.startswith("PIP_") and value:
            options[name.removeprefix("PIP_").lower().replace("_", "-")] = Option(value, name)
    return options


def _config_files() -> list[Path]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system = [folder / "pip/pip.conf" for folder in system_config_folders()]
    # As in pip, a named file takes the place of the user's.
    user = [] if Path(named).is_file() else [Path.home() / ".pip/pip.conf", config_home() / "pip/pip.conf"]
    site = Path(os.environ.get("VIRTUAL_ENV") or sys.prefix, "pip.conf")
    return [*system, Path("/etc/pip.conf"), *user, site, Path(named)]


def _parse(path: Path) -> configparser.RawConfigParser:
    """Read a file, or refuse it without quoting it. Ignoring it would send the build to the public index."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(read_text(path))
    except configparser.MissingSectionHeaderError as error:
        raise _malformed(path, f"line {error.lineno} is not under a section such as [global]") from None
    except configparser.ParsingError as error:
        raise _malformed(path, f"line {error.errors[0][0]} is not of the form `name = value`") from None
    for section in parser.values():
        for name, value in section.items():
            # Without its `=`, a line is split at the colon of its URL.
            if name.endswith(("http", "https")) and value.startswith("//"):
                raise _malformed(path, f"an address under [{section.name}] has no `name =` before it")
            if _INDENTED_OPTION.search(value):
                raise _malformed(path, f"the option after {name} is indented, which makes it part of {name}")
    return parser


def _malformed(path: Path, reason: str) -> BadInput:
    fix = "Correct the file, or set PIP_CONFIG_FILE=/dev/null to use no pip.conf."
    return BadInput("invalid-settings", f"{path} is malformed: {reason}.", fix)
