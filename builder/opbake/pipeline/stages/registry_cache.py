"""Stages in a registry, each under a tag that is made from its inputs. So a stale one is never asked for."""

from dataclasses import replace

from opbake.host.engines import Engine, Image
from opbake.host.registry import Repository, errors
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

    def _name(self, key: str) -> Reference:
        return replace(self._repository, tag=f"cache-{key}")

    def _has(self, key: str, *, to_push: bool = False) -> bool:
        self._registry = self._registry or Repository(self._repository, 1, engine=self._engine.name, to_push=to_push)
        return self._registry.manifest(self._name(key).tag) is not None

    def pull(self, stage: str, key: str, log: BuildLog) -> str | None:
        """The name of the local image that now holds the stage."""
        name = str(self._name(key))
        try:
            if self._engine.inspect(name):
                return name
            if self.fault or not self._has(key):
                return None
            log.stage(f"pulling the {stage} stage")
            pulled = self._engine.pull(name, log.transfer)
        except OpbakeError as error:
            self.fault = error.message
            return None
        if not pulled.ok:
            self.fault = f"Cannot pull {name}: {pulled.error_line}"
        return name if pulled.ok else None

    def push(self, key: str, image: Image) -> None:
        try:
            if self.fault or self._has(key, to_push=True):
                return
            if not (pushed := self._engine.push(image.id, str(self._name(key)))).ok:
                raise errors.from_push(pushed.error_line, self._name(key), self._engine.name)
        except OpbakeError as error:
            self.fault = error.message
