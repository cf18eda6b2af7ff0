"""Getting base images: from the engine's store, a registry or, for Debian, its package archive."""

import re
import shutil
import tempfile
from pathlib import Path

from opbake.host import packages
from opbake.host.engines import Engine, Image
from opbake.host.engines.pulling import ensure_image
from opbake.host.process import stream
from opbake.lock import Lock
from opbake.model.choices import Pull
from opbake.model.errors import Unavailable
from opbake.model.labels import recorded_in
from opbake.model.target import Target
from opbake.pipeline.log import BuildLog

_SUITES = {"12": "bookworm", "13": "trixie"}
_DEBIAN = re.compile(r"docker\.io/(?:library/)?debian:(\w+)(?:-slim)?")
_DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_RULE = "--locked and --push need the real base image, not one that opbake bootstrapped from Debian's packages."
_REMEDY = "Make sure that the base can be pulled, or push your own base to a registry and name it under base:."


def debian_suite(reference: str) -> str | None:
    """Return the suite to bootstrap for this image. A dated tag or a digest has none, as it names exact contents."""
    match = _DEBIAN.fullmatch(reference)
    if not match:
        return None
    suite = _SUITES.get(match[1], match[1])
    return suite if suite in _SUITES.values() else None


def acquire_bases(
    target: Target,
    lock: Lock | None,
    engine: Engine,
    pull: Pull,
    log: BuildLog,
    *,
    exact: bool = False,
) -> dict[str, str]:
    """Return the local image to use for each one that the target names."""
    log.stage("getting the base image")
    pinned = {name: lock.pinned(name) if lock else name for name in target.bases}
    return {name: acquire(name, engine, pull, log, pinned=pinned[name], exact=exact) for name in target.bases}


def refuse_bootstrapped(image: Image) -> None:
    if names := recorded_in(image.labels).get("bootstrapped"):
        raise Unavailable("bootstrapped-base", f"The image is built on a bootstrapped {names}. {_RULE}", _REMEDY)


def acquire(
    reference: str,
    engine: Engine,
    pull: Pull,
    log: BuildLog,
    *,
    pinned: str = "",
    exact: bool = False,
) -> str:
    wanted = pinned or reference
    try:
        ensure_image(wanted, engine, pull, log.transfer)
    except Unavailable as unavailable:
        suite = debian_suite(reference)
        if not suite or engine.inspect(wanted):
            raise
        if exact:
            raise Unavailable("bootstrapped-base", f"{unavailable.message} {_RULE}", _REMEDY) from None
        log.write(unavailable.message)
    else:
        return wanted
    substitute = f"localhost/opbake-debian:{suite}"
    log.note(f"{reference} is not local and could not be pulled, so {substitute} is bootstrapped and used instead")
    if engine.inspect(substitute) is None:
        log.stage(f"bootstrapping Debian {suite}")
        with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
            archive = Path(scratch, "rootfs.tar")
            _bootstrap(suite, archive, log)
            engine.import_rootfs(archive, substitute)
    return substitute


def _bootstrap(suite: str, archive: Path, log: BuildLog) -> None:
    if not (shutil.which("mmdebstrap") and _DEBIAN_KEYRING.exists()):
        with log.paused():
            packages.install(["mmdebstrap", "debian-archive-keyring"], "Bootstrapping Debian needs mmdebstrap")
    command = [
        "mmdebstrap",
        "--variant=minbase",
        "--include=ca-certificates",
        f"--keyring={_DEBIAN_KEYRING}",
        *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("man", "info", "locale")),
        # mmdebstrap copies these from the host.
        '--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"',
        suite,
        str(archive),
    ]
    if not stream(command, log.write):
        message = f"Debian {suite} could not be bootstrapped: {log.first_error().message}"
        raise Unavailable("base-unavailable", message, "Check that this machine reaches Debian's archive.")
