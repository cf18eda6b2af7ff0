"""The machine's settings as build secrets."""

import contextlib
import re
import shlex
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from opbake.host import leases
from opbake.host.settings import Settings
from opbake.host.settings.netrc import entries_for_build, netrc_text
from opbake.model.errors import BadInput

_MAX_SECRET_BYTES = 500 << 10
"""BuildKit's limit."""
_MAX_BUNDLE_BYTES = 968 << 10
_CERTIFICATE = re.compile(r"-----BEGIN [A-Z ]*CERTIFICATE-----[\w+/=\s]+-----END [A-Z ]+-----", re.ASCII)


@contextlib.contextmanager
def mounted_secrets(settings: Settings, hosts: Collection[str] = (), **more: str) -> Iterator[dict[str, Path]]:
    """Write the files to mount, by secret id. `hosts` may get their netrc entries, and `more` holds variables."""
    variables = {**settings.variables, **more}
    texts = {"settings": "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())}
    entries = entries_for_build(settings.files.get("netrc"), settings.variables, hosts)
    if entries:
        texts["netrc"] = netrc_text(entries)
    files = {name: path for name, path in settings.files.items() if name != "netrc"}
    if "ca" in files and files["ca"].stat().st_size > _MAX_SECRET_BYTES:
        bundle = _certificates_in(files["ca"])
        texts["ca"] = bundle[-_MAX_SECRET_BYTES:]
        # step.sh joins the two parts. This one is not exported, as it is too long for a program's environment.
        texts["settings"] += f"OPBAKE_MORE_CA={shlex.quote(bundle[:-_MAX_SECRET_BYTES])}\n"
    # If opbake is killed outright, its next run knows the folder by this name and removes it.
    with tempfile.TemporaryDirectory(prefix=f"{leases.new_name(leases.BUILD_SECONDS)}.") as folder:
        for name, text in texts.items():
            files[name] = Path(folder, name)
            files[name].write_text(text, encoding="utf-8")
        yield files


def _certificates_in(bundle: Path) -> str:
    """Read a CA bundle without its comments and duplicates."""
    certificates = dict.fromkeys(_CERTIFICATE.findall(bundle.read_text(encoding="latin-1")))
    text = "\n".join(certificates) + "\n"
    if len(text) > _MAX_BUNDLE_BYTES:
        limit = _MAX_BUNDLE_BYTES >> 10
        message = f"{bundle} holds {len(certificates)} certificates, more than the {limit} KiB that a build can take."
        raise BadInput("invalid-settings", message, "Set PIP_CERT to a file with only the authorities that you need.")
    return text
