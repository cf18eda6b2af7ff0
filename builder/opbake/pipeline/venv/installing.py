"""Installing a checked wheel into the user's environment, either completely or not at all."""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from opbake.pipeline.venv.overlay import Overlay

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def install_additions(overlay: Overlay, wheel: Path, backup: Path) -> dict[str, str]:
    """Give the environment exactly what the wheel was checked with. Returns each package's version."""
    environment, additions = overlay.environment, overlay.additions()
    versions = {str(canonicalize_name(package.name)): package.version for package in additions}
    replaced = [package for name, package in environment.distributions().items() if name in versions]
    paths = [environment.packages / file for package in additions for file in package.files or ()]
    paths += [Path(str(file.locate())) for package in replaced for file in package.files or ()]
    pins = [f"{name}=={version}" for name, version in versions.items() if name != "deepspeed"]
    # uv leaves a lock file in the environment.
    with restored_on_failure([*paths, environment.prefix / ".lock"], backup):
        options = ("--no-deps", "--reinstall-package=deepspeed", "--link-mode=copy")
        overlay.installer.install("The wheel", environment.python, *options, str(wheel), *pins)
    return versions


@contextlib.contextmanager
def restored_on_failure(files: Iterable[Path], backup: Path) -> Iterator[None]:
    """Put these files back as they were, or remove them, after an error or an interrupt."""
    paths = {Path(os.path.normpath(file)) for file in files}
    copies = {path: backup / str(number) for number, path in enumerate(paths) if path.is_file()}
    new = {entry for path in paths for entry in (path, *path.parents) if not os.path.lexists(entry)}
    backup.mkdir()
    for path, copy in copies.items():
        shutil.copy2(path, copy, follow_symlinks=False)
    try:
        yield
    except BaseException:
        with _uninterrupted():
            for path in new:
                _remove(path)
            for path, copy in copies.items():
                # A file may be a hard link into an installer's cache, and must not be written through.
                _remove(path)
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, path, follow_symlinks=False)
        raise


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _INTERRUPTS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
