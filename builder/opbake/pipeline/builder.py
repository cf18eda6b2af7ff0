"""From a Plan to an image with no tag."""

import os
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from opbake.host import wheelhouse
from opbake.host.engines import Engine, Image
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.host.trees import settle_folders
from opbake.model.errors import OpbakeError
from opbake.model.target import Target
from opbake.pipeline.bases import lack_of_room
from opbake.pipeline.cache.server import CacheServer
from opbake.pipeline.cache.store import ObjectStore
from opbake.pipeline.log import BuildLog
from opbake.pipeline.options import Sharing
from opbake.pipeline.render.output import write_context
from opbake.pipeline.stages.plan import Plan
from opbake.pipeline.stages.registry_cache import RegistryCache
from opbake.pipeline.stages.staged_build import StagedBuild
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
        """Warn if a first build would not fit. It is no error, as cached layers need no more room."""
        if lack := lack_of_room(target, self.engine):
            log.note(f"warning: {lack}")

    def build(self, plan: Plan, folder: Path, log: BuildLog, sharing: Sharing, hosts: Collection[str] = ()) -> Built:
        """Build the plan in a context under `folder`. Its steps get the machine's logins for `hosts`."""
        log.stage("building")
        process = str(os.getpid())
        with (
            tempfile.TemporaryDirectory(prefix=CONTEXT_PREFIX, dir=folder) as scratch,
            CacheServer(self.cache) as cache,
            mounted_secrets(self.settings, hosts, OPBAKE_CACHE_URL=cache.url, OPBAKE_PROCESS=process) as secrets,
        ):
            context = Path(scratch).absolute()
            write_context(context, plan.files)
            wheelhouse.stage(plan.wheels, context)
            settle_folders(context)
            build = StagedBuild(plan, self.engine, context, secrets, log)
            for repository in sharing.sources:
                try:
                    build.restore(RegistryCache(repository, self.engine))
                except OpbakeError as error:
                    log.note(f"warning: the layer cache cannot be read, so this build is slower. {error.message}")
            try:
                image = build.run(RegistryCache(sharing.destination, self.engine) if sharing.destination else None)
                return Built(image, build.shared_images() if sharing.pushes else {})
            finally:
                for fault in sorted(cache.faults):
                    log.note(f"warning: {fault}")
