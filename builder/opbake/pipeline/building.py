"""From a rendered context to an image with no tag."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from opbake.host import wheelhouse
from opbake.host.engines import Engine, Image
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.host.trees import settle_folders
from opbake.model.target import Target
from opbake.pipeline.cache.server import serving
from opbake.pipeline.cache.store import ObjectStore
from opbake.pipeline.log import BuildLog
from opbake.pipeline.options import Sharing
from opbake.pipeline.render.output import write_context
from opbake.pipeline.stages.building import StagedBuild
from opbake.pipeline.stages.graph import StageGraph
from opbake.pipeline.stages.registry_cache import RegistryCache
from opbake.pipeline.workspace import CONTEXT_PREFIX


@dataclass(frozen=True)
class Built:
    image: Image
    stages: Mapping[str, Image]
    """Those that later builds can start from, by key."""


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

    def build(
        self,
        files: Mapping[str, str | Path],
        wheels: Mapping[str, Path],
        bases: Iterable[str],
        folder: Path,
        log: BuildLog,
        sharing: Sharing,
    ) -> Built:
        log.stage("building")
        unpinned = {name: self.engine.inspect(name) for name in bases if "@" not in name}
        graph = StageGraph(files, {name: image.id for name, image in unpinned.items() if image})
        with (
            tempfile.TemporaryDirectory(prefix=CONTEXT_PREFIX, dir=folder) as scratch,
            serving(self.cache) as cache,
            mounted_secrets(self.settings, OPBAKE_CACHE_URL=cache.url, OPBAKE_PROCESS=str(os.getpid())) as secrets,
        ):
            context = Path(scratch).absolute()
            write_context(context, files)
            wheelhouse.stage(wheels, context)
            settle_folders(context)
            build = StagedBuild(graph, self.engine, context, secrets, log)
            for repository in sharing.sources:
                build.restore(registry := RegistryCache(repository, self.engine))
                if registry.fault:
                    log.note(f"warning: the layer cache cannot be read, so this build is slower. {registry.fault}")
            try:
                return Built(build.run(), build.shareable_images() if sharing.pushes else {})
            finally:
                for fault in sorted(cache.faults):
                    log.note(f"warning: {fault}")
