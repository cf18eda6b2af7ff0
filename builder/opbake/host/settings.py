"""The machine's way to its packages: indexes, proxy, certificates, credentials and local wheels.

All of it reaches a build as secrets or mounts, and none of it is written down.
"""

import configparser
import contextlib
import os
import re
import shlex
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from opbake.host import leases

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_PASSED_ON = (*_PROXIES, *map(str.upper, _PROXIES), "OPBAKE_TORCH_MIRROR", "MAX_JOBS", "CCACHE_REMOTE_STORAGE")
_PACKAGE_SETTING = re.compile("PIP_|UV_(?!CACHE_DIR|NO_CACHE)")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE")
_URL = re.compile(r"\w+://[^\s,|]+")


@dataclass(frozen=True)
class Settings:
    variables: Mapping[str, str]
    files: Mapping[str, Path]
    wheel_folders: tuple[Path, ...]

    @classmethod
    def of_machine(cls) -> "Settings":
        env, pip = os.environ, _pip_options()
        index = _remote(env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL") or pip.get("index-url", ""))
        extra = _remote(env.get("UV_EXTRA_INDEX_URL") or pip.get("extra-index-url", ""))
        links, trusted = pip.get("find-links", ""), " ".join(pip.get("trusted-host", "").split())
        variables = {
            **{name: env.get(name, "") for name in _PASSED_ON},
            **dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), index),
            **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"), extra),
            **dict.fromkeys(("PIP_TRUSTED_HOST", "UV_INSECURE_HOST"), trusted),
            "OPBAKE_FIND_LINKS": _remote(links),
            "UV_HTTP_TIMEOUT": env.get("UV_HTTP_TIMEOUT", "300"),
        }
        bundle = pip.get("cert") or env.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile
        files = {"ca": bundle or "", "netrc": env.get("NETRC", "~/.netrc")}
        return cls(
            variables={name: value for name, value in variables.items() if value},
            files={name: path for name, typed in files.items() if (path := _local(typed)).is_file()},
            wheel_folders=tuple(path for link in links.split() if (path := _local(link)).is_dir()),
        )

    @property
    def find_links(self) -> list[str]:
        remote = self.variables.get("OPBAKE_FIND_LINKS", "").split()
        return [*(folder.absolute().as_uri() for folder in self.wheel_folders), *remote]

    def host_environment(self) -> dict[str, str]:
        """For a resolver on this machine, which must see the packages that a build will see and no others."""
        own = {name: value for name, value in os.environ.items() if not _PACKAGE_SETTING.match(name)}
        bundle = dict.fromkeys(_BUNDLE_VARIABLES, str(self.files["ca"])) if "ca" in self.files else {}
        return {**own, **self.variables, **bundle, "OPBAKE_FIND_LINKS": " ".join(self.find_links)}

    @contextlib.contextmanager
    def secrets(self, **more: str) -> Iterator[dict[str, Path]]:
        """The files to mount, by secret id. `more` holds further variables."""
        variables = {**self.variables, **more}
        # Should opbake be killed outright, this name has its next run remove the file.
        with tempfile.NamedTemporaryFile("w", prefix=f"{leases.new_name(leases.BUILD_SECONDS)}.") as script:
            script.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
            script.flush()
            yield {"settings": Path(script.name), **self.files}

    @cached_property
    def _private(self) -> list[str]:
        private = set()
        for url in map(urlsplit, _URL.findall(" ".join(self.variables.values()))):
            host = url.netloc.rpartition("@")[2]
            # A token may stand in the password, in place of the user's name, or in the path.
            token = url.password or url.username or ""
            private |= {url.netloc, host, host + url.path.rstrip("/"), token, unquote(token)}
        return sorted((text for text in private if len(text) > 3), key=len, reverse=True)

    def redact(self, line: str) -> str:
        line = re.sub(r"(?<=://)[^/\s]+@", "", line)
        for text in self._private:
            line = line.replace(text, "***")
        return line


def _remote(urls: str) -> str:
    """An index on this machine's disk is out of a build's reach."""
    return " ".join(url for url in urls.split() if url.startswith(("http://", "https://")))


def _local(path_or_url: str) -> Path:
    return Path(unquote(urlsplit(path_or_url).path) if path_or_url.startswith("file:") else path_or_url).expanduser()


def _pip_options() -> dict[str, str]:
    """pip's own precedence: its system-wide files, the user's, then its variables."""
    env, parser = os.environ, configparser.RawConfigParser(strict=False)
    user = Path(env.get("XDG_CONFIG_HOME", Path.home() / ".config"))
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    if env.get("PIP_CONFIG_FILE") != os.devnull:
        with contextlib.suppress(configparser.Error):
            parser.read([*files, env.get("PIP_CONFIG_FILE", "")], encoding="utf-8-sig")
    options = [pair for name in ("global", "install") if name in parser for pair in parser[name].items()]
    options += [(name[4:].lower(), value) for name, value in env.items() if name.startswith("PIP_") and value]
    return {name.replace("_", "-"): value for name, value in options}
