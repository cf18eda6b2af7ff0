"""How this machine reaches its packages: indexes, proxy, certificates, credentials and local wheels.

A build gets all of it as secrets or mounts, so none of it is stored in an image, a log or a report.
"""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from opbake.host.settings import addresses
from opbake.host.settings.pip_config import Option, from_environment, pip_options
from opbake.host.settings.redaction import Redactor

_PASSED_ON = (*addresses.PROXIES, "no_proxy", "NO_PROXY", *addresses.MIRRORS, "MAX_JOBS", "CCACHE_REMOTE_STORAGE")
_PACKAGE_SETTING = re.compile("PIP_|UV_(?!CACHE_DIR|NO_CACHE)")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE")


@dataclass(frozen=True)
class Settings:
    variables: Mapping[str, str]
    files: Mapping[str, Path]
    wheel_folders: tuple[Path, ...]

    @classmethod
    def of_machine(cls) -> "Settings":
        """Refuses a malformed address or pip.conf now, before a tool can print part of it in an error."""
        env, pip = os.environ, pip_options()
        index = from_environment("UV_DEFAULT_INDEX", "UV_INDEX_URL") or pip["index-url"]
        extra = from_environment("UV_EXTRA_INDEX_URL") or pip["extra-index-url"]
        links, trusted = pip["find-links"], " ".join(pip["trusted-host"].value.split())
        passed_on = {name: env.get(name, "").strip() for name in _PASSED_ON}
        for name, value in passed_on.items():
            addresses.in_variable(name, value)
        variables = {
            **passed_on,
            **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), _remote(index)),
            **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"), _remote(extra)),
            **dict.fromkeys(("PIP_TRUSTED_HOST", "UV_INSECURE_HOST"), trusted),
            "OPBAKE_FIND_LINKS": " ".join(addresses.remote_urls(links.source, links.value)),
            "UV_HTTP_TIMEOUT": env.get("UV_HTTP_TIMEOUT", "300"),
        }
        bundle = pip["cert"].value or env.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile
        files = {"ca": bundle or "", "netrc": env.get("NETRC", "~/.netrc")}
        return cls(
            variables={name: value for name, value in variables.items() if value},
            files={name: path for name, typed in files.items() if (path := _local(typed)).is_file()},
            wheel_folders=tuple(
                path
                for link in links.value.split()
                if not addresses.is_remote(link) and (path := _local(link)).is_dir()
            ),
        )

    @property
    def find_links(self) -> list[str]:
        remote = self.variables.get("OPBAKE_FIND_LINKS", "").split()
        return [*(folder.absolute().as_uri() for folder in self.wheel_folders), *remote]

    def host_environment(self) -> dict[str, str]:
        """For a resolver on this machine, which must see the same packages that a build will see."""
        own = {name: value for name, value in os.environ.items() if not _PACKAGE_SETTING.match(name)}
        bundle = dict.fromkeys(_BUNDLE_VARIABLES, str(self.files["ca"])) if "ca" in self.files else {}
        return {**own, **self.variables, **bundle, "OPBAKE_FIND_LINKS": " ".join(self.find_links)}

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(self.variables, self.files.get("netrc"))

    def redact(self, line: str) -> str:
        return self._redactor.redact(line)


def _remote(indexes: Option) -> str:
    """A build cannot reach an index on this machine's disk, so those are left out."""
    return " ".join(addresses.index_urls(indexes.source, indexes.value))


def _local(path_or_url: str) -> Path:
    return Path(unquote(urlsplit(path_or_url).path) if path_or_url.startswith("file:") else path_or_url).expanduser()
