"""Build, verify, and only then tag."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from opbake.build import reuse, wheelhouse
from opbake.build.bases import acquire_bases
from opbake.build.log import BuildLog
from opbake.build.result import BuildResult
from opbake.build.wheel import save_wheel
from opbake.cache.server import serving
from opbake.cache.store import ObjectStore
from opbake.choices import Pull, Required
from opbake.engines import Engine, Image
from opbake.errors import OpbakeError
from opbake.files import write_atomically
from opbake.host.settings import Settings
from opbake.render import context_files, write_context
from opbake.report.progress import Progress
from opbake.target import Target
from opbake.verify import verify_image
from opbake.verify.expectation import Expectation


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    settings: Settings
    cache: ObjectStore
    dist: Path
    pull: Pull
    required: Required

    def run(self, target: Target) -> BuildResult:
        """A failure is a result, so that the other targets still get their turn."""
        result = BuildResult(target, self.dist / target.id, self.engine.name, self.engine.version())
        result.folder.mkdir(parents=True, exist_ok=True)
        with Progress(target.id) as progress, BuildLog(result.log_file, progress, self.settings.redact) as log:
            try:
                result = replace(result, bases=acquire_bases(target, self.engine, self.pull, log))
                result = self._reuse_or_build(result, log)
            except OpbakeError as error:
                result = replace(result, error=error)
            result = replace(result, seconds=progress.elapsed, notes=tuple(log.notes), compiled=log.compiled)
        result.save()
        return result

    def _reuse_or_build(self, result: BuildResult, log: BuildLog) -> BuildResult:
        files = context_files(result.target, result.bases)
        wheels = wheelhouse.usable_files(result.target, self.settings.wheel_folders)
        bases = [self.engine.inspect(name) for name in result.bases.values()]
        result = replace(result, fingerprint=reuse.fingerprint(files, wheels, bases, self.required))
        if earlier := reuse.earlier_proof(result, self.engine):
            log.note("nothing has changed, so the image and its proof stand")
            log.keep_earlier()
            return earlier
        return self._verify_and_tag(result, self._build(files, wheels, result.folder, log), log)

    def _build(self, files: Mapping[str, str], wheels: Mapping[str, Path], folder: Path, log: BuildLog) -> Image:
        log.stage("building")
        with (
            tempfile.TemporaryDirectory(prefix="context-", dir=folder) as scratch,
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

    def _verify_and_tag(self, result: BuildResult, candidate: Image, log: BuildLog) -> BuildResult:
        log.stage("verifying")
        verdict = verify_image(self.engine, candidate, "python3", Expectation.of_target(result.target, self.required))
        for check in verdict.checks:
            log.write(f"{check.status} {check.title}: {check.message}")
        result = replace(result, candidate=candidate, verdict=verdict, error=verdict.error)
        if verdict.ok:
            result = replace(result, wheel=save_wheel(self.engine, candidate, result.folder))
            if result.seccomp_file and self.engine.aio_profile:
                write_atomically(result.seccomp_file, self.engine.aio_profile.encode())
                log.note(f"warning: async_io hangs under {self.engine.name}'s default seccomp profile")
            self.engine.tag(candidate.id, result.target.image)
        return result
