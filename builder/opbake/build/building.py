"""From a rendered context to an image with no tag."""

import contextlib
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from opbake.build.log import BuildLog
from opbake.build.workspace import CONTEXT_PREFIX
from opbake.cache.server import serving
from opbake.cache.store import ObjectStore
from opbake.engines import Engine, Image
from opbake.host.settings import Settings
from opbake.render import wheelhouse, write_context
from opbake.target import Target

# An engine holds an image's largest layer twice more while it commits it. The CUDA image is 6 GB, the CPU one 1.2.
ROOM_FOR_A_GPU_BUILD = 20 * 10**9
ROOM_FOR_A_CPU_BUILD = 5 * 10**9


@dataclass(frozen=True)
class Builder:
    engine: Engine
    settings: Settings
    cache: ObjectStore

    def warn_if_cramped(self, target: Target, log: BuildLog) -> None:
        """Only a warning, as cached layers need no more room."""
        store = self.engine.storage_folder()
        needed = ROOM_FOR_A_GPU_BUILD if target.accelerator.device_files else ROOM_FOR_A_CPU_BUILD
        # A remote engine's store is not on this machine.
        with contextlib.suppress(OSError):
            if (free := shutil.disk_usage(store).free) < needed:
                log.note(f"warning: {store} has {free / 1e9:.1f} GB free, and a first build needs {needed / 1e9:.0f}")

    def build(self, files: Mapping[str, str], wheels: Mapping[str, Path], folder: Path, log: BuildLog) -> Image:
        log.stage("building")
        with (
            tempfile.TemporaryDirectory(prefix=CONTEXT_PREFIX, dir=folder) as scratch,
            serving(self.cache) as cache,
            self.settings.secrets(OPBAKE_CACHE_URL=cache.url) as secrets,
        ):
            context = Path(scratch).absolute()
            write_context(context, files)
            wheelhouse.stage(wheels, context)
            candidate = self.engine.build(context, secrets, log.write)
        for fault in sorted(cache.faults):
            log.note(f"warning: {fault}")
        if candidate is None:
            raise log.first_error()
        return candidate
