"""Stages in a registry, each under a tag that is made from its inputs. So a stale one is never asked for."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from opbake.host.engines import Engine, Image
from opbake.host.engines.pulling import ensure_image
from opbake.host.registry import Repository, push_error
from opbake.model.choices import Pull
from opbake.model.errors import OpbakeError
from opbake.model.references import Reference
from opbake.pipeline.log import BuildLog


class RegistryCache:
    """It only saves time, so its first fault gives a warning, and the build goes on without it."""

    def __init__(self, repository: Reference, engine: Engine) -> None:
        self._repository = repository
        self._engine = engine
        self._registry: Repository | None = None
        self.fault = ""

    def pull(self, stage: str, key: str, log: BuildLog) -> str | None:
        """Return the name of a local image that holds the stage, or None if the stage must be built."""
        name = str(self._name(key))
        # The registry is asked first: a local name may be left from a push that failed, and must then be pushed again.
        if self._lacks(key):
            return None
        if self._engine.inspect(name):
            return name
        if self.fault:
            return None
        log.stage(f"pulling the {stage} stage")
        with self._noting_faults():
            ensure_image(name, self._engine, Pull.ALWAYS, log.transfer)
            return name
        return None

    def push(self, key: str, image: Image) -> None:
        if not self._lacks(key, to_push=True):
            return
        with self._noting_faults():
            pushed = self._engine.push(image.id, str(self._name(key)))
            if not pushed.ok:
                raise push_error(pushed.error_line, self._name(key), self._engine.name)

    def _name(self, key: str) -> Reference:
        return replace(self._repository, tag=f"cache-{key}")

    def _lacks(self, key: str, *, to_push: bool = False) -> bool:
        """Return whether the registry says that it has no such stage. After a fault, it is not asked."""
        if self.fault:
            return False
        with self._noting_faults():
            if self._registry is None:
                self._registry = Repository(self._repository, 1, engine=self._engine.name, to_push=to_push)
            return self._registry.manifest(self._name(key).tag) is None
        return False

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except OpbakeError as error:
            self.fault = error.message
