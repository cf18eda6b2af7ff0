"""Build, verify, and only then tag."""

import contextlib
import re
import shutil
import traceback
from dataclasses import dataclass, replace

from opbake.explain import explain_file
from opbake.host import wheelhouse
from opbake.host.engines import Engine, Image
from opbake.host.engines.pulling import ensure_image
from opbake.host.files import write_atomically
from opbake.lock import Lock, LockFolder
from opbake.lock.format import unpinned_warning
from opbake.lock.resolver import Resolver
from opbake.matrix import Matrix
from opbake.model.choices import Pull
from opbake.model.contents import Layer
from opbake.model.errors import Failed, OpbakeError, as_opbake_error
from opbake.model.labels import recorded_in
from opbake.model.target import Target
from opbake.pipeline import reuse
from opbake.pipeline.bases import acquire_bases, refuse_bootstrapped
from opbake.pipeline.building import Builder
from opbake.pipeline.evidence import RUNNING_LOG, EvidenceFolder
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.log import BuildLog
from opbake.pipeline.options import BuildOptions, Sharing
from opbake.pipeline.render import context_files, refresh_time
from opbake.pipeline.render.labels import source_repository
from opbake.pipeline.reporter import Progress, Reporter
from opbake.pipeline.result import BuildResult
from opbake.pipeline.team_files import team_files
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
        """A failure of any kind is a result, so that the other targets still get their turn."""
        result = BuildResult(target, self.matrix.folder / "dist" / target.id, self.engine.name)
        try:
            with self.reporter.progress(target.id) as progress, claimed(result.folder, progress.note):
                result = replace(self._logged_attempt(result, progress), seconds=progress.elapsed)
                return self._save_and_tag(result)
        except Exception as caught:
            return replace(result, error=result.error or as_opbake_error(caught))

    def _logged_attempt(self, result: BuildResult, progress: Progress) -> BuildResult:
        """`build.log` is replaced only by a build that ends, as it is part of the tagged image's evidence."""
        running = result.folder / RUNNING_LOG
        try:
            with BuildLog(running, progress, self.builder.settings.redact, result.log_file) as log:
                result = self._attempt(result, log)
        except BaseException:
            if running.exists() and not result.log_file.exists():
                running.rename(result.log_file)
            raise
        if result.reused:
            running.unlink()
        else:
            EvidenceFolder(result.folder).set_aside()
            running.replace(result.log_file)
        if result.error and result.error.code in _FROM_TOOLS:
            result = replace(result, causes=tuple(explain_file(result.log_file)))
        return replace(result, notes=tuple(log.notes), compiled=log.compiled)

    def _attempt(self, result: BuildResult, log: BuildLog) -> BuildResult:
        target = result.target
        try:
            result = replace(result, engine_version=self.engine.version())
            if self.options.prebuilt:
                lock = LockFolder.of(self.matrix).read_current(target)
                image = self._pull_prebuilt(target, lock, log)
                return self._verify(
                    replace(result, inputs=Inputs.of_labels(image.labels), hashes=_hashes(lock)), image, log
                )
            lock, state = self._lock(target, log)
            result = replace(result, lock=state, hashes=_hashes(lock))
            result = replace(result, bases=self._bases(target, lock, log))
            return self._reuse_or_build(result, lock, log)
        except Exception as caught:
            error = as_opbake_error(caught)
            if error is not caught:
                log.write(traceback.format_exc())
                error.message = self.builder.settings.redact(error.message)
            return replace(result, error=error)

    def _save_and_tag(self, result: BuildResult) -> BuildResult:
        """The evidence comes first, so that no image has its tag without it."""
        evidence, image = EvidenceFolder(result.folder), result.candidate
        if not (result.ok and image):
            self.reporter.save(result)
            return result
        result = replace(result, previous=evidence.previous_contents())
        try:
            if not result.reused:
                result = self._with_image_files(result, image)
            self.reporter.save(result)
            self.engine.tag(image.id, result.target.image)
        except (OSError, OpbakeError) as caught:
            error = as_opbake_error(caught)
            state = "The image keeps its tag" if result.reused else "The image passed its checks, but was not tagged"
            error.message = f"{state}. Saving it and its report failed: {error.message}"
            result = replace(result, error=error, contents=result.contents if result.reused else None)
            with contextlib.suppress(OSError):
                self.reporter.save(result)
            return result
        evidence.supersede()
        return result

    def _with_image_files(self, result: BuildResult, image: Image) -> BuildResult:
        if result.seccomp_file and self.engine.aio_profile:
            write_atomically(result.seccomp_file, self.engine.aio_profile.encode())
        return replace(result, wheel=save_wheel(self.engine, image, result.folder))

    def _lock(self, target: Target, log: BuildLog) -> tuple[Lock | None, str]:
        lock = LockFolder.of(self.matrix).read(target)
        if lock is None:
            log.note("there is no lock, so packages resolve at build time; `opbake lock` pins them")
            return None, "none"
        if not (drift := lock.drift(target)):
            for base in lock.unpinned_bases() if self.options.for_release else ():
                log.note(f"warning: {unpinned_warning(base)}")
            return lock, "current"
        log.note(
            f"the lock is stale ({'; '.join(drift)}), so those packages are resolved now; `opbake lock` updates it"
        )
        return Resolver(self.builder.settings, Pull.NEVER, log.note).lock(target, lock), "stale"

    def _bases(self, target: Target, lock: Lock | None, log: BuildLog) -> dict[str, str]:
        return acquire_bases(target, lock, self.engine, self.options.pull, log, exact=self.options.for_release)

    def _pull_prebuilt(self, target: Target, lock: Lock | None, log: BuildLog) -> Image:
        name = f"{self.options.prebuilt}:{target.id}"
        log.stage(f"getting {name}")
        # A staging tag moves with every build, so a local copy may be an old one.
        pull = Pull.NEVER if self.options.pull is Pull.NEVER else Pull.ALWAYS
        image = ensure_image(name, self.engine, pull, log.transfer)
        if self.options.for_release:
            refuse_bootstrapped(image)
        expected = Inputs.of(target, lock)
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
        others = target.containerfile.images if target.containerfile else ()
        bases += [ensure_image(name, self.engine, self.options.pull, log.transfer) for name in others]
        fingerprint = reuse.fingerprint(inputs, bases, self.options.required, refreshed, source_repository())
        result = replace(result, inputs=inputs, fingerprint=fingerprint)
        # What a device or a soak shows depends on the machine and the day, so it is never reused.
        may_reuse = not self.options.device_options.uses_device
        earlier = reuse.earlier_proof(result, tagged) if tagged and may_reuse else None
        sharing = self._sharing(lock, log)
        # A release needs its stages for the layer cache, and so goes through the engine's cached steps.
        if sharing.pushes or not earlier:
            self.builder.warn_if_disk_is_low(target, log)
            files = context_files(target, lock, result.bases, refreshed, wheels) | team_files(target)
            built = self.builder.build(files, wheels, result.bases.values(), result.folder, log, sharing)
            if not (earlier and tagged and tagged.id == built.image.id):
                return self._verify(replace(result, stages=built.stages), built.image, log)
            earlier = replace(earlier, stages=built.stages)
        log.note("nothing has changed, so the image and its report are reused")
        return earlier

    def _sharing(self, lock: Lock | None, log: BuildLog) -> Sharing:
        sharing = self.options.sharing
        if sharing.sources and not lock:
            log.note("warning: the layer cache needs a lock, as only a lock says what a layer holds")
            return Sharing()
        return replace(sharing, sources=()) if self.options.pull is Pull.NEVER else sharing

    def _refresh_time(self, tagged: Image | None) -> str:
        """A later build keeps the last refresh, or it would go back to the layers from before it."""
        if self.options.refresh:
            return refresh_time()
        last = recorded_in(tagged.labels).get("refreshed", "") if tagged else ""
        return last if re.fullmatch(r"[\d:TZ-]+", last) else ""

    def _verify(self, result: BuildResult, candidate: Image, log: BuildLog) -> BuildResult:
        log.stage("verifying")
        target = result.target
        device_run = DeviceRun(self.options.device_options, result.folder / "soak", target.configs, log.stage)
        EvidenceFolder(result.folder).set_aside()
        shutil.rmtree(device_run.folder, ignore_errors=True)
        expected = Expectation.of_target(target, self.options.required)
        verdict = verify_image(self.engine, candidate, "python3", expected, device_run)
        for check in verdict.checks:
            log.write(f"{check.status} {check.title}: {check.message}")
        result = replace(result, candidate=candidate, verdict=verdict, error=verdict.error, causes=verdict.causes)
        if not verdict.ok:
            return result
        if result.seccomp_file and self.engine.aio_profile:
            log.note(f"warning: async_io hangs under {self.engine.name}'s default seccomp profile")
        contents = read_contents(self.engine, candidate, "python3")
        layers = [Layer.of_step(*step) for step in self.engine.history(candidate.id) if step[1]]
        return replace(result, contents=contents.model_copy(update={"layers": layers}))


def _hashes(lock: Lock | None) -> dict[str, list[str]]:
    return {name: pin.sha256 for name, pin in lock.packages.items()} if lock else {}
