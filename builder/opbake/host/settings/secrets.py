"""The machine's settings as build secrets."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from opbake.host import leases
from opbake.host.settings import Settings
from opbake.host.settings.certificates import MAX_SECRET_BYTES, split_bundle


@contextlib.contextmanager
def mounted_secrets(settings: Settings, **more: str) -> Iterator[dict[str, Path]]:
    """The files to mount, by secret id. `more` holds further variables."""
    script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in {**settings.variables, **more}.items())
    # If opbake is killed outright, its next run knows the folder by this name and removes it.
    with tempfile.TemporaryDirectory(prefix=f"{leases.new_name(leases.BUILD_SECONDS)}.") as folder:
        files = {"settings": Path(folder, "settings"), **settings.files}
        if "ca" in files and files["ca"].stat().st_size > MAX_SECRET_BYTES:
            overflow, rest = split_bundle(files["ca"])
            files["ca"] = Path(folder, "ca")
            files["ca"].write_text(rest)
            # Not exported: it is too long for a program's environment.
            script += f"OPBAKE_MORE_CA={shlex.quote(overflow)}\n"
        files["settings"].write_text(script)
        yield files
