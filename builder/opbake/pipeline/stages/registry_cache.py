"""Stages in a registry, each under a tag that is made from its inputs. So a stale one is never asked for."""

from dataclasses import replace

from opbake.host.engines import Engine, Image
from opbake.host.engines.pulling import ensure_image
from opbake.host.registry import Repository, push_error
from opbake.model.choices import Pull
from opbake.model.errors import OpbakeError
from opbake.model.platforms import Platform
from opbake.model.references import Reference
from opbake.pipeline.log import BuildLog


class RegistryCache:
    def __init__(self, repository: Reference, engine: Engine) -> None:
        self._repository = repository
        self._engine = engine
        self._registry: Repository | None = None
        self.fault = ""

    def pull(self, stage: str, key: str, log: BuildLog, platform: Platform | None = None) -> str | None:
        """Return the name of a local image that holds the stage, or None if the registry does not have it."""
        name = self._name(key)
        # The registry is asked first: a local name may be left from a push that failed, and must then be pushed again.
        if not self._has(name):
            return None
        if not self._engine.inspect(str(name)):
            log.stage(f"pulling the {stage} stage")
            ensure_image(str(name), self._engine, Pull.ALWAYS, log.transfer, platform)
        return str(name)

    def push(self, key: str, image: Image) -> None:
        """Upload a stage. The cache only saves time, so the first error is kept in `fault`, and ends all pushing."""
        name = self._name(key)
        try:
            if self.fault or self._has(name, to_push=True):
                return
            pushed = self._engine.push(image.id, str(name))
            if not pushed.ok:
                raise push_error(pushed.error_line, name, self._engine.name)
        except OpbakeError as error:
            self.fault = error.message

    def _name(self, key: str) -> Reference:
        return replace(self._repository, tag=f"cache-{key}")

    def _has(self, name: Reference, *, to_push: bool = False) -> bool:
        self._registry = self._registry or Repository(name, attempts=1, engine=self._engine.name, to_push=to_push)
        return self._registry.manifest(name.tag) is not None
