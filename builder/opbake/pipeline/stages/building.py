"""Running a Containerfile's stages on an engine.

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
from opbake.pipeline.stages.graph import StageGraph, has_fixed_times, is_shareable
from opbake.pipeline.stages.registry_cache import RegistryCache

# Only one target at a time works on a stage. The next then finds it in the engine's store.
_locks_by_key: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


class StagedBuild:
    def __init__(
        self, graph: StageGraph, engine: Engine, context: Path, secrets: Mapping[str, Path], log: BuildLog
    ) -> None:
        self._graph = graph
        self._engine = engine
        self._context = context
        self._secrets = secrets
        self._log = log
        self._images: dict[str, str] = {}
        self._built: dict[str, Image] = {}
        self._locks_by_stage = {stage: threading.Lock() for stage in graph.leading_to(graph.last)}
        self._numbers = itertools.count(1)

    def restore(self, cache: RegistryCache) -> None:
        """From the last stage backwards, as a stage that is found makes those before it needless."""
        for stage in reversed(self._graph.leading_to(self._graph.last)):
            if is_shareable(stage) and stage in self._graph.leading_to(self._graph.last, self._images):
                with _locks_by_key[key := self._graph.key(stage)]:
                    if image := cache.pull(stage, key, self._log):
                        self._images[stage] = image
        if self._images:
            self._log.note(f"these stages came from the registry: {', '.join(reversed(self._images))}")

    def run(self) -> Image:
        if not self._engine.overlaps_stages:
            self._build_needs("final")
        return self._build(self._graph.last, self._log.write)

    def shareable_images(self) -> dict[str, Image]:
        """After `run`: the stages that it had to build, by key."""
        for stage in filter(is_shareable, self._graph.leading_to(self._graph.last, self._images)):
            if stage not in self._images:
                self._built[stage] = self._build(stage, self._log.record)
        return {self._graph.key(stage): image for stage, image in self._built.items() if is_shareable(stage)}

    def _build_needs(self, stage: str) -> None:
        side_by_side([partial(self._build_once, each) for each in self._graph.needs(stage)])

    def _build_once(self, stage: str) -> None:
        with self._locks_by_stage[stage]:
            if stage in self._images:
                return
            self._build_needs(stage)
            with _locks_by_key[self._graph.key(stage)]:
                check_cancelled()
                self._built[stage] = self._build(stage, self._numbered_writer())
            self._images[stage] = self._built[stage].id

    def _numbered_writer(self) -> Callable[[str], None]:
        """Marks each line as BuildKit does, so that stages which run at once can be told apart."""
        number, started = next(self._numbers), time.monotonic()
        return lambda line: self._log.write(f"#{number} {time.monotonic() - started:.1f} {line}")

    def _build(self, stage: str, write: Callable[[str], None]) -> Image:
        # A failed stage is not tried again for each stage that was waiting for it.
        if self._log.has_failed:
            raise self._log.first_error()
        file = self._context / f"{stage}.Containerfile"
        file.write_text(self._graph.containerfile(stage, self._images), encoding="utf-8")
        image = self._engine.build(self._context, self._secrets, write, file=file, fixed_times=has_fixed_times(stage))
        if image is None:
            write(FAILED_MARK)
            raise self._log.first_error()
        return image
