"""Running a Plan's stages on an engine.

BuildKit runs stages side by side, and once for all builds that need them. For Podman, opbake does both itself.
"""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from opbake.guest.protocol import FAILED_MARK
from opbake.host.engines import Engine, Image
from opbake.host.threads import check_cancelled, side_by_side
from opbake.pipeline.log import BuildLog
from opbake.pipeline.stages.plan import Plan
from opbake.pipeline.stages.registry_cache import RegistryCache

# Only one target at a time works on a stage. The next then finds it in the engine's store.
_locks_by_key: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


class StagedBuild:
    def __init__(self, plan: Plan, engine: Engine, context: Path, secrets: Mapping[str, Path], log: BuildLog) -> None:
        self._plan = plan
        self._engine = engine
        self._context = context
        self._secrets = secrets
        self._log = log
        unpinned = {name: engine.inspect(name) for name in plan.bases if "@" not in name}
        self._keys = plan.keys({name: image.id for name, image in unpinned.items() if image})
        # The name or id of each stage's image, whether it was pulled or built.
        self._at_hand: dict[str, str] = {}
        self._built: dict[str, Image] = {}
        self._locks_by_stage = {stage: threading.Lock() for stage in plan.stages}
        self._numbers = itertools.count(1)

    def restore(self, cache: RegistryCache) -> None:
        """Pull the stages that the cache has. The last comes first, as it makes those before it needless."""
        for stage in reversed(list(self._plan.stages)):
            if stage not in self._shared_stages_to_build():
                continue
            with _locks_by_key[self._keys[stage]]:
                image = cache.pull(stage, self._keys[stage], self._log, self._plan.platform)
            if image:
                self._at_hand[stage] = image

    def run(self, cache: RegistryCache | None = None) -> Image:
        """Build the image. Each extension's wheel goes to `cache` first, so that no later failure loses it."""
        if self._at_hand:
            self._log.note(f"these stages came from the registry: {', '.join(reversed(self._at_hand))}")
        if cache:
            self._keep_wheels(cache)
        if not self._engine.overlaps_stages:
            self._build_needs(self._plan.last)
        return self._build(self._plan.last, self._log.write)

    def shared_images(self) -> dict[str, Image]:
        """Return the shared stages that `run` had to build, by key."""
        # BuildKit has these only in its cache, until each is asked for as an image.
        for stage in self._shared_stages_to_build():
            self._built[stage] = self._build(stage, self._log.record)
        return {self._keys[stage]: image for stage, image in self._built.items() if self._plan.stages[stage].is_shared}

    def _keep_wheels(self, cache: RegistryCache) -> None:
        for stage in self._shared_stages_to_build():
            if not self._plan.stages[stage].origin:
                continue
            if self._engine.overlaps_stages:
                self._built[stage] = self._build(stage, self._log.write)
            else:
                self._build_once(stage)
            self._log.stage(f"pushing the {stage} stage")
            cache.push(self._keys[stage], self._built[stage])
        if cache.fault:
            self._log.note(f"warning: the extensions' wheels cannot be kept in the layer cache. {cache.fault}")

    def _shared_stages_to_build(self) -> list[str]:
        needed = self._plan.leading_to(self._plan.last, self._at_hand)
        return [stage for stage in needed if self._plan.stages[stage].is_shared and stage not in self._at_hand]

    def _build_needs(self, stage: str) -> None:
        side_by_side([partial(self._build_once, needed) for needed in self._plan.needs(stage)])

    def _build_once(self, stage: str) -> None:
        with self._locks_by_stage[stage]:
            if stage in self._at_hand:
                return
            self._build_needs(stage)
            with _locks_by_key[self._keys[stage]]:
                check_cancelled()
                self._built[stage] = self._build(stage, self._numbered_writer())
            self._at_hand[stage] = self._built[stage].id

    def _numbered_writer(self) -> Callable[[str], None]:
        """Mark each line as BuildKit does, so that stages which run at once can be told apart."""
        number, started = next(self._numbers), time.monotonic()
        return lambda line: self._log.write(f"#{number} {time.monotonic() - started:.1f} {line}")

    def _build(self, stage: str, write: Callable[[str], None]) -> Image:
        # A failed stage is not tried again for each stage that was waiting for it.
        if self._log.has_failed:
            raise self._log.first_error()
        file = self._context / f"{stage}.Containerfile"
        file.write_text(self._plan.containerfile(stage, self._at_hand), encoding="utf-8")
        fixed_times, platform = self._plan.stages[stage].has_fixed_times, self._plan.platform
        image = self._engine.build(
            self._context, self._secrets, write, file=file, fixed_times=fixed_times, platform=platform
        )
        if image is None:
            write(FAILED_MARK)
            raise self._log.first_error()
        return image
