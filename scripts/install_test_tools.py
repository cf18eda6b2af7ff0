"""Install the programs that the tests run. This runs before pytest, which has no terminal to ask on."""

import os
import shutil
import sys

from opbake.cli.output.terminal import print_error
from opbake.host import packages
from opbake.host.engines import pick_engine
from opbake.model.errors import OpbakeError

# Each program's package, on Debian and elsewhere.
PACKAGES = {
    "c++": ("g++", "gcc-c++"),
    "ccache": ("ccache", "ccache"),
    "docker-registry": ("docker-registry", "docker-distribution"),
    "git": ("git", "git"),
    "htpasswd": ("apache2-utils", "httpd-tools"),
    "mmdebstrap": ("mmdebstrap debian-archive-keyring", "mmdebstrap debian-keyring"),
    "newuidmap": ("uidmap", "shadow-utils"),
    "openssl": ("openssl", "openssl"),
    "redis-server": ("redis-server", "redis"),
}
# Libraries of both platforms are read.
_OTHER_MACHINE = "x86_64" if os.uname().machine == "aarch64" else "aarch64"
PACKAGES[f"{_OTHER_MACHINE}-linux-gnu-gcc"] = (
    f"gcc-{_OTHER_MACHINE.replace('_', '-')}-linux-gnu",
    f"gcc-{_OTHER_MACHINE}-linux-gnu",
)

if __name__ == "__main__":
    column = 0 if shutil.which("apt-get") else 1
    missing = [program for program in PACKAGES if not shutil.which(program)]
    try:
        pick_engine()
        if missing:
            names = [name for program in missing for name in PACKAGES[program][column].split()]
            packages.install(names, f"The tests need {', '.join(missing)}")
    except OpbakeError as error:
        print_error(error)
        sys.exit(error.exit_code)
