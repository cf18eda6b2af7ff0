"""How this machine reaches its packages: indexes, proxy, certificates, credentials and local wheels.

A build gets the addresses as secrets or mounts, so none of them is stored in an image, a log or a report.
"""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from opbake.guest.indexes.choosing import EXPLICIT_INDEXES, PYPI
from opbake.guest.indexes.pages import path_of
from opbake.host.settings import addresses, selection
from opbake.host.settings.netrc import plain_copy
from opbake.host.settings.pip_config import Option, pip_options
from opbake.host.settings.redaction import Redactor
from opbake.host.settings.uv_config import uv_options
from opbake.model.target import Target

_PASSED_ON = (*addresses.PROXIES, "no_proxy", "NO_PROXY", *addresses.MIRRORS, "MAX_JOBS", "CCACHE_REMOTE_STORAGE")
_PACKAGE_SETTING = re.compile("PIP_|UV_(?!CACHE_DIR|NO_CACHE)|OPBAKE_.*_MIRROR")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE")


@dataclass(frozen=True)
class Settings:
    variables: Mapping[str, str]
    """What a build gets. It cannot reach this machine's disk, so no address here is on it."""
    files: Mapping[str, Path]
    wheel_folders: tuple[Path, ...]
    """The find-links locations on this machine. Besides folders, those can be single files."""
    indexes: tuple[str, ...] = (PYPI,)
    """All of them in order, also those on this machine's disk."""
    constraints: tuple[selection.Constraint, ...] = ()
    resolver_options: tuple[str, ...] = ()

    @classmethod
    def of_machine(cls, *targets: Target) -> "Settings":
        """Read the settings, and uv's file beside the targets' matrix.

        A malformed address or file is refused now, before a tool can print part of it in an error.
        """
        folder = targets[0].folder if targets else None
        locked = {folder for target in targets for folder in target.locked_folders}
        uv = uv_options(folder, locked, reads_tool_uv=all(target.reads_tool_uv for target in targets))
        env, pip = os.environ, pip_options()
        options = _merged(pip, uv)
        selection.refuse_unsupported(options)
        indexes, links, hosts = _sources(pip, uv)
        tied = {addresses.address_of(pin.index) for target in targets for pin in target.pinned.values() if pin.is_tied}
        offered = (url for option in uv["explicit-index"] if indexes for url in addresses.index_urls(*option))
        explicit = [url for url in offered if addresses.is_remote(url) and addresses.address_of(url) in tied]
        passed_on = {name: env.get(name, "").strip() for name in _PASSED_ON}
        for name, value in passed_on.items():
            addresses.in_variable(name, value)
        variables = {
            **passed_on,
            **dict.fromkeys(() if indexes else addresses.MIRRORS, ""),
            **_index_variables(list(filter(addresses.is_remote, indexes))),
            **dict.fromkeys(("PIP_TRUSTED_HOST", "UV_INSECURE_HOST"), " ".join(hosts)),
            EXPLICIT_INDEXES: " ".join(explicit),
            "OPBAKE_FIND_LINKS": " ".join(filter(addresses.is_remote, links)),
            "UV_HTTP_TIMEOUT": env.get("UV_HTTP_TIMEOUT", "300"),
        }
        bundle = pip.get("cert", Option()).value or env.get("REQUESTS_CA_BUNDLE")
        files = {"ca": bundle or ssl.get_default_verify_paths().cafile or "", "netrc": env.get("NETRC", "~/.netrc")}
        paths = {name: Path(typed).expanduser() for name, typed in files.items()}
        local_links = [path_of(link) for link in dict.fromkeys(links) if not addresses.is_remote(link)]
        return cls(
            variables={name: value for name, value in variables.items() if value},
            files={name: path for name, path in paths.items() if path.is_file()},
            wheel_folders=tuple(filter(Path.exists, local_links)),
            indexes=tuple(indexes),
            constraints=tuple(selection.constraints(options)),
            resolver_options=tuple(selection.resolver_options(options)),
        )

    @property
    def find_links(self) -> list[str]:
        remote = self.variables.get("OPBAKE_FIND_LINKS", "").split()
        return [*(folder.absolute().as_uri() for folder in self.wheel_folders), *remote]

    @property
    def explicit_indexes(self) -> list[str]:
        """Those that serve only the packages that a uv.lock takes from them."""
        return self.variables.get(EXPLICIT_INDEXES, "").split()

    def host_environment(self) -> dict[str, str]:
        """Return the environment of a resolver on this machine, which must see the packages that a build will see."""
        own = {name: value for name, value in os.environ.items() if not _PACKAGE_SETTING.match(name)}
        bundle = dict.fromkeys(_BUNDLE_VARIABLES, str(self.files["ca"])) if "ca" in self.files else {}
        on_disk_too = {"OPBAKE_INDEXES": " ".join(self.indexes), "OPBAKE_FIND_LINKS": " ".join(self.find_links)}
        return {**own, **self.variables, **bundle, **on_disk_too, **self._netrc_variable}

    @cached_property
    def _netrc_variable(self) -> dict[str, str]:
        return {"NETRC": str(plain_copy(self.files["netrc"]))} if "netrc" in self.files else {}

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(self.variables, self.files.get("netrc"))

    def redact(self, line: str) -> str:
        return self._redactor.redact(line)


class Sources(NamedTuple):
    indexes: list[str]
    """Empty with `no-index`."""
    find_links: list[str]
    trusted_hosts: list[str]


def package_sources(folder: Path) -> Sources:
    """Read where this machine takes packages from, for a matrix in this folder."""
    return _sources(pip_options(), uv_options(folder))


def _merged(pip: Mapping[str, Option], uv: Mapping[str, list[Option]]) -> dict[str, list[Option]]:
    options = {name: list(values) for name, values in uv.items()}
    for name, option in pip.items():
        options.setdefault(name, []).append(option)
    return options


def _sources(pip: Mapping[str, Option], uv: Mapping[str, list[Option]]) -> Sources:
    options = _merged(pip, uv)
    is_offline = any(option.is_on for option in options.get("no-index", []))
    trusted = (options.get(name, []) for name in ("trusted-host", "insecure-host", "allow-insecure-host"))
    return Sources(
        indexes=[] if is_offline else _indexes(pip, uv),
        find_links=[url for option in options.get("find-links", []) for url in addresses.link_urls(*option)],
        trusted_hosts=[host for values in trusted for option in values for host in option.value.split()],
    )


def _indexes(pip: Mapping[str, Option], uv: Mapping[str, list[Option]]) -> list[str]:
    """List the indexes of both tools, uv's first. The extra ones come before the default ones."""
    extra = [*uv.get("index", []), *uv.get("extra-index-url", []), pip.get("extra-index-url", Option())]
    uv_defaults = [*uv.get("default-index", []), *uv.get("index-url", [])]
    defaults = [*uv_defaults[:1], pip.get("index-url", Option())]
    extra_urls = [url for option in extra for url in addresses.index_urls(*option)]
    default_urls = [url for option in defaults for url in addresses.index_urls(*option)]
    return list(dict.fromkeys([*extra_urls, *(default_urls or [PYPI])]))


def _index_variables(remote: list[str]) -> dict[str, str]:
    """Name the indexes for opbake's steps, and for the pip and uv that the team's own steps run."""
    if not remote:
        return {"PIP_NO_INDEX": "1"}
    *extra, default = remote
    return {
        **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), "" if default == PYPI else default),
        **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"), " ".join(extra)),
        # It comes last, so that an error about an address names a variable that the user knows.
        "OPBAKE_INDEXES": " ".join(remote),
    }
