"""Build, verify, and only then tag."""

import re
import shutil
from dataclasses import dataclass, replace

from opbake.explain import explain_file
from opbake.host import wheelhouse
from opbake.host.engines import Engine, Image
from opbake.host.engines.pulling import ensure_image
from opbake.host.files import write_atomically
from opbake.lock import Lock, LockFolder
from opbake.lock.resolver import Resolver
from opbake.matrix import Matrix
from opbake.model.choices import Pull
from opbake.model.errors import Failed, OpbakeError
from opbake.model.labels import recorded_in
from opbake.model.target import Target
from opbake.pipeline import reuse
from opbake.pipeline.bases import acquire_bases, refuse_bootstrapped
from opbake.pipeline.building import Builder
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.log import BuildLog
from opbake.pipeline.options import BuildOptions
from opbake.pipeline.render import context_files, refresh_time
from opbake.pipeline.reporter import Reporter
from opbake.pipeline.result import BuildResult
from opbake.pipeline.wheel import save_wheel
from opbake.pipeline.workspace import claimed
from opbake.verify import verify_image
from opbake.verify.device_options import DeviceRun
from opbake.verify.expectation import Expectation
from opbake.verify.inventory import read_contents

# Any other error is a refusal or a failed check, which names its own cause.
_FROM_TOOLS = ("build-failed", "disk-full", "out-of-memory")


@dataclass(frozen=True)
class Pipeline:
    builder: Builder
    matrix: Matrix
    options: BuildOptions
    reporter: Reporter

    @property
    def engine(self) -> Engine:
        return self.builder.engine

    def run(self, target: Target) -> BuildResult:
        """A failure is a result, so that the other targets still get their turn."""
        result = BuildResult(target, self.matrix.folder / "dist" / target.id, self.engine.name)
        with self.reporter.progress(target.id) as progress, claimed(result.folder, progress.note):
            with BuildLog(result.log_file, progress, self.builder.settings.redact) as log:
                try:
                    result = replace(result, engine_version=self.engine.version())
                    if self.options.prebuilt:
                        image = self._pull_prebuilt(target, log)
                        result = self._verify_and_tag(
                            replace(result, inputs=Inputs.of_labels(image.labels)), image, log
                        )
                    else:
                        lock, state = self._lock(target, log)
                        result = replace(result, lock=state)
                        result = replace(result, bases=self._bases(target, lock, log))
                        result = self._reuse_or_build(result, lock, log)
                except OpbakeError as error:
                    result = replace(result, error=error)
            if result.error and result.error.code in _FROM_TOOLS:
                result = replace(result, causes=tuple(explain_file(result.log_file)))
            result = replace(result, seconds=progress.elapsed, notes=tuple(log.notes), compiled=log.compiled)
            self.reporter.save(result)
        return result

    def _lock(self, target: Target, log: BuildLog) -> tuple[Lock | None, str]:
        lock = LockFolder.of(self.matrix).read(target)
        if lock is None:
            log.note("there is no lock, so packages resolve at build time; `opbake lock` pins them")
            return None, "none"
        if not (drift := lock.drift(target)):
            return lock, "current"
        log.note(
            f"the lock is stale ({'; '.join(drift)}), so those packages are resolved now; `opbake lock` updates it"
        )
        return Resolver(self.builder.settings, Pull.NEVER, log.note).lock(target, lock), "stale"

    def _bases(self, target: Target, lock: Lock | None, log: BuildLog) -> dict[str, str]:
        return acquire_bases(target, lock, self.engine, self.options.pull, log, exact=self.options.for_release)

    def _pull_prebuilt(self, target: Target, log: BuildLog) -> Image:
        name = f"{self.options.prebuilt}:{target.id}"
        log.stage(f"getting {name}")
        # A staging tag moves with every build, so a local copy may be an old one.
        image = ensure_image(name, self.engine, Pull.NEVER if self.options.pull is Pull.NEVER else Pull.ALWAYS)
        if self.options.for_release:
            refuse_bootstrapped(image)
        expected = Inputs.of(target, LockFolder.of(self.matrix).read_current(target))
        # Another builder's local wheels are its own business.
        if stale := [part for part in expected.differences(Inputs.of_labels(image.labels)) if part != "wheels"]:
            message = f"{name} was built from other inputs. These differ: {', '.join(stale)}."
            if self.options.for_release:
                raise Failed("stale-prebuilt", message, "Run `opbake render` again, and build what it writes.")
            log.note(f"warning: {message}")
        return image

    def _reuse_or_build(self, result: BuildResult, lock: Lock | None, log: BuildLog) -> BuildResult:
        target, tagged = result.target, self.engine.inspect(result.target.image)
        wheels = wheelhouse.usable_files(target, self.builder.settings.wheel_folders)
        inputs, refreshed = Inputs.of(target, lock, wheels), self._refresh_time(tagged)
        bases = [self.engine.inspect(name) for name in result.bases.values()]
        fingerprint = reuse.fingerprint(inputs, bases, refreshed, self.options.required)
        result = replace(result, inputs=inputs, fingerprint=fingerprint)
        # What a device or a soak shows depends on the machine and the day, so it is never reused.
        if tagged and not self.options.device_options.uses_device and (earlier := reuse.earlier_proof(result, tagged)):
            log.note("nothing has changed, so the image and its report are reused")
            log.keep_earlier()
            return earlier
        self.builder.warn_if_disk_is_low(target, log)
        files = context_files(target, lock, result.bases, refreshed, wheels)
        return self._verify_and_tag(result, self.builder.build(files, wheels, result.folder, log), log)

    def _refresh_time(self, tagged: Image | None) -> str:
        """A later build keeps the last refresh, or it would go back to the layers from before it."""
        if self.options.refresh:
            return refresh_time()
        last = recorded_in(tagged.labels).get("refreshed", "") if tagged else ""
        return last if re.fullmatch(r"[\d:TZ-]+", last) else ""

    def _verify_and_tag(self, result: BuildResult, candidate: Image, log: BuildLog) -> BuildResult:
        log.stage("verifying")
        target = result.target
        device_run = DeviceRun(self.options.device_options, result.folder / "soak", target.configs, log.stage)
        shutil.rmtree(device_run.folder, ignore_errors=True)
        expected = Expectation.of_target(target, self.options.required)
        verdict = verify_image(self.engine, candidate, "python3", expected, device_run)
        for check in verdict.checks:
            log.write(f"{check.status} {check.title}: {check.message}")
        result = replace(result, candidate=candidate, verdict=verdict, error=verdict.error, causes=verdict.causes)
        if verdict.ok:
            contents = read_contents(self.engine, candidate, "python3")
            result = replace(result, contents=contents, wheel=save_wheel(self.engine, candidate, result.folder))
            if result.seccomp_file and self.engine.aio_profile:
                write_atomically(result.seccomp_file, self.engine.aio_profile.encode())
                log.note(f"warning: async_io hangs under {self.engine.name}'s default seccomp profile")
            self.engine.tag(candidate.id, target.image)
        return result
