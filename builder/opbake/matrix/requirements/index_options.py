"""Index options in a requirements file. The machine chooses the indexes, so such an option must agree with it."""

import os
import re
from pathlib import Path

from opbake.host.settings import package_sources
from opbake.host.settings.addresses import address_of, is_public
from opbake.model.errors import InvalidValue

_OPTION = re.compile(
    r"(?<!\S)(?:--no-index(?!\S)"
    r"|(?:--(?P<long>index-url|extra-index-url|find-links|trusted-host)(?: *= *| +)|-(?P<short>[if]) *)"
    r"""(?P<value>"[^"]*"|'[^']*'|\S+))"""
)
_SHORT = {"i": "index-url", "f": "find-links", None: "no-index"}


def without_index_options(line: str, folders: tuple[Path, ...]) -> str:
    """Check a line's index options, and return the rest of it. `folders` are the matrix's, and then the file's."""
    for option in _OPTION.finditer(line):
        name = option["long"] or _SHORT[option["short"]]
        value = os.path.expandvars(option["value"] or "").strip("\"'")
        if not _agrees(name, value, folders):
            variable = "PIP_" + name.upper().replace("-", "_")
            fix = f"Set {variable} to the same, or {name} in pip.conf."
            if name == "no-index":
                fix = "Set PIP_NO_INDEX=1, and name a folder of wheels in PIP_FIND_LINKS."
            raise InvalidValue(f"--{name} is a setting of the machine, and this machine does not have it.", fix)
    return _OPTION.sub("", line).strip()


def _agrees(name: str, value: str, folders: tuple[Path, ...]) -> bool:
    machine = package_sources(folders[0])
    if name == "no-index":
        return not machine.indexes
    if name == "trusted-host":
        return value in machine.trusted_hosts
    if is_public(value):
        return True
    known = set(map(address_of, machine.find_links if name == "find-links" else machine.indexes))
    if re.match(r"\w+:/", value):
        return address_of(value) in known
    return any(address_of((folder / Path(value).expanduser()).absolute().as_uri()) in known for folder in folders)
