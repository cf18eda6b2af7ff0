"""From a rendered context to an image with no tag."""

import contextlib
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opbake.host import wheelhouse
from opbake.host.engines import Engine, Image
from opbake.host.settings import Settings
from opbake.host.trees import settle_folders
from opbake.model.target import Target
from opbake.pipeline.cache.server import serving
from opbake.pipeline.cache.store import ObjectStore
from opbake.pipeline.log import BuildLog
from opbake.pipeline.render import write_context
from opbake.pipeline.workspace import CONTEXT_PREFIX


@dataclass(frozen=True)
class Builder:
    engine: Engine
    settings: Settings
    cache: ObjectStore

    def warn_if_disk_is_low(self, target: Target, log: BuildLog) -> None:
        """Only a warning, as cached layers need no more room."""
        store = self.engine.storage_folder()
        needed = target.accelerator.build_gigabytes
        # A remote engine's store is not on this machine.
        with contextlib.suppress(OSError):
            if (free := shutil.disk_usage(store).free / 1e9) < needed:
                log.note(f"warning: {store} has {free:.1f} GB free, and a first build needs {needed} GB")

    def build(self, files: Mapping[str, str | Path], wheels: Mapping[str, Path], folder: Path, log: BuildLog) -> Image:
        log.stage("building")
        with (
            tempfile.TemporaryDirectory(prefix=CONTEXT_PREFIX, dir=folder) as scratch,
            serving(self.cache) as cache,
            self.settings.secrets(OPBAKE_CACHE_URL=cache.url) as secrets,
        ):
            context = Path(scratch).absolute()
            write_context(context, files)
            wheelhouse.stage(wheels, context)
            settle_folders(context)
            candidate = self.engine.build(context, secrets, log.write)
        for fault in sorted(cache.faults):
            log.note(f"warning: {fault}")
        if candidate is None:
            raise log.first_error()
        return candidate
