"""Getting base images: from the engine's store, a registry or, for Debian, its package archive."""

import re
import shutil
import tempfile
from pathlib import Path

from opbake.host import packages
from opbake.host.engines import Engine, Image
from opbake.host.engines.pulling import ensure_image, is_for, name_to_pull
from opbake.host.process import stream
from opbake.lock import Lock
from opbake.model.choices import Pull
from opbake.model.errors import Unavailable
from opbake.model.labels import recorded_in
from opbake.model.platforms import Platform
from opbake.model.target import Target
from opbake.pipeline.log import BuildLog

_SUITES = {"12": "bookworm", "13": "trixie"}
_DEBIAN = re.compile(r"docker\.io/(?:library/)?debian:(\w+)(?:-slim)?")
_SUBSTITUTE = "localhost/opbake-debian:{}{}"
_DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_RULE = (
    "--locked, --push and a bisection of a base's digest need the real base image, "
    "not one that opbake bootstrapped from Debian's packages."
)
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
    platform = target.platform
    wanted = {name: name_to_pull(pinned[name], engine, pull, platform) for name in target.bases}
    if pull is not Pull.NEVER and not all(_is_at_hand(name, wanted[name], platform, engine) for name in wanted):
        _refuse_small_disk(target, engine)
    return {name: acquire(name, platform, engine, pull, log, pinned=wanted[name], exact=exact) for name in wanted}


def _is_at_hand(base: str, pinned: str, platform: Platform, engine: Engine) -> bool:
    suite = debian_suite(base)
    names = [pinned, _SUBSTITUTE.format(suite, platform.id_suffix)] if suite else [pinned]
    return any(is_for(engine.inspect(name), platform) for name in names)


def lack_of_room(target: Target, engine: Engine) -> str:
    """Say how far the engine's store is from having room for a first build. Say nothing if it has, or is remote."""
    store, needed = engine.storage_folder(), target.accelerator.build_gigabytes
    try:
        free = shutil.disk_usage(store).free / 1e9
    except OSError:
        return ""
    if free >= needed or not engine.is_local:
        return ""
    return f"{store} has {free:.1f} GB free, and a first build needs {needed} GB"


def _refuse_small_disk(target: Target, engine: Engine) -> None:
    """Stop before anything is pulled. The engine has no layers on top of a base that it lacks."""
    if lack := lack_of_room(target, engine):
        fix = (
            "Free some space, or build on a larger machine. In the generated pipelines, choose a larger runner "
            "(BUILD_RUNNER, or tags: on GitLab), or leave this target out of BUILD_TARGETS."
        )
        raise Unavailable("disk-full", f"{lack}.", fix)


def refuse_bootstrapped(image: Image) -> None:
    if names := recorded_in(image.labels).get("bootstrapped"):
        raise Unavailable("bootstrapped-base", f"The image is built on a bootstrapped {names}. {_RULE}", _REMEDY)


def acquire(
    reference: str,
    platform: Platform,
    engine: Engine,
    pull: Pull,
    log: BuildLog,
    *,
    pinned: str = "",
    exact: bool = False,
) -> str:
    wanted = pinned or reference
    try:
        ensure_image(wanted, engine, pull, log.transfer, platform)
    except Unavailable as unavailable:
        suite = debian_suite(reference)
        if not suite or is_for(engine.inspect(wanted), platform):
            raise
        if exact:
            raise Unavailable("bootstrapped-base", f"{unavailable.message} {_RULE}", _REMEDY) from None
        log.write(unavailable.message)
    else:
        return wanted
    substitute = _SUBSTITUTE.format(suite, platform.id_suffix)
    log.note(f"{reference} is not local and could not be pulled, so {substitute} is bootstrapped and used instead")
    if engine.inspect(substitute) is None:
        log.stage(f"bootstrapping Debian {suite}")
        with tempfile.TemporaryDirectory(prefix="opbake-") as scratch:
            archive = Path(scratch, "rootfs.tar")
            _bootstrap(suite, platform, archive, log)
            engine.import_rootfs(archive, substitute, platform)
    return substitute


def _bootstrap(suite: str, platform: Platform, archive: Path, log: BuildLog) -> None:
    if not (shutil.which("mmdebstrap") and _DEBIAN_KEYRING.exists()):
        with log.paused():
            packages.install(["mmdebstrap", "debian-archive-keyring"], "Bootstrapping Debian needs mmdebstrap")
    command = [
        "mmdebstrap",
        "--variant=minbase",
        f"--arch={platform.architecture}",
        # That check wants an emulator from Debian's own packages.
        "--skip=check/qemu",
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
