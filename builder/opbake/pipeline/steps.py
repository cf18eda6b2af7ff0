"""The steps from a target to a verified image that has no tag yet."""

import functools
import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from opbake.host.engines import Engine, Image
from opbake.host.engines.emulation import is_emulated, refuse_crash
from opbake.host.engines.pulling import ensure_image, is_for
from opbake.lock import Lock
from opbake.lock.machine import local_files, obeying
from opbake.lock.policy import ChosenLock
from opbake.model.choices import Pull
from opbake.model.contents import Contents, Layer
from opbake.model.errors import Failed, Unavailable
from opbake.model.labels import REVISION_LABEL, recorded_in
from opbake.model.target import Target
from opbake.pipeline.bases import acquire_bases, refuse_bootstrapped
from opbake.pipeline.builder import Builder, Built
from opbake.pipeline.evidence.folder import SOAK, EvidenceFolder
from opbake.pipeline.evidence.report import Report, Sif
from opbake.pipeline.evidence.wheel_copy import save_wheel
from opbake.pipeline.hosts import hosts_used_by
from opbake.pipeline.inputs import Inputs
from opbake.pipeline.leaks import refuse_leaked_secrets
from opbake.pipeline.log import BuildLog
from opbake.pipeline.options import BuildOptions, Sharing
from opbake.pipeline.render import plan_build, refresh_time
from opbake.pipeline.render.labels import source_repository
from opbake.pipeline.revision import revision_of
from opbake.pipeline.sif import is_intact, write_sif
from opbake.pipeline.stages.plan import Plan
from opbake.pipeline.team_files import left_out_note
from opbake.verify import verify_image
from opbake.verify.device_options import DeviceRun
from opbake.verify.expectation import Expectation
from opbake.verify.inventory import read_contents
from opbake.verify.rules.config_checks import judge_before_build
from opbake.verify.verdict import Verdict


@dataclass
class Done:
    """What each step has returned. The report is made from this, however far the build got."""

    engine_version: str = ""
    lock: ChosenLock | None = None
    bases: Mapping[str, str] = field(default_factory=dict)
    inputs: Inputs | None = None
    fingerprint: str = ""
    revision: str | None = None
    built: Built | None = None
    verdict: Verdict | None = None
    contents: Contents | None = None
    wheel: Path | None = None
    sif: Sif | None = None
    reused: bool = False


@dataclass(frozen=True)
class Steps:
    target: Target
    builder: Builder
    options: BuildOptions
    evidence: EvidenceFolder
    log: BuildLog

    @property
    def engine(self) -> Engine:
        return self.builder.engine

    def run(self, done: Done) -> None:
        done.engine_version = self.engine.version()
        foreseen = judge_before_build(self.target)
        if not foreseen.ok:
            done.verdict = foreseen
            return
        done.lock = self.options.locks.choose(self.target, self.log.note, self._will_pull)
        if self.options.prebuilt:
            done.built = self._pull_prebuilt(done.lock)
            done.inputs = Inputs.of_labels(done.built.image.labels)
            done.revision = done.built.image.labels.get(REVISION_LABEL) or None
        else:
            self._build_or_reuse(done.lock, done)
        assert done.built
        image = done.built.image
        if not done.reused:
            done.verdict = self._verify(image)
            if not done.verdict.ok:
                return
        sif_file = self.evidence.sif_file
        if self.options.apptainer and not is_intact(done.sif, sif_file):
            done.sif = write_sif(self.options.apptainer, self.engine, image, sif_file, self.log)
        if not done.reused:
            done.contents = self._read_contents(image)
            done.wheel = save_wheel(self.engine, image, self.evidence.path)

    def try_lock(self, done: Done, lock: Lock) -> None:
        """Build with this lock and verify the image, and no more."""
        target, options = obeying(self.target, lock, self.builder.settings), self.options
        done.lock = ChosenLock(target, lock, "current")
        done.bases = acquire_bases(target, lock, self.engine, options.pull, self.log, exact=options.compares_bases)
        refreshed = self._refresh_time(self.engine.inspect(target.image))
        plan = plan_build(target, lock, done.bases, refreshed, local_files(target, lock, self.builder.settings))
        done.built = self._build(target, plan, self._sharing(lock))
        done.verdict = self._verify(done.built.image)

    def _build_or_reuse(self, chosen: ChosenLock, done: Done) -> None:
        target, lock, options = chosen.target, chosen.lock, self.options
        if left_out := left_out_note(target):
            self.log.note(left_out)
        done.bases = acquire_bases(target, lock, self.engine, options.pull, self.log, exact=options.locks.is_strict)
        tagged = self.engine.inspect(target.image)
        refreshed = self._refresh_time(tagged)
        # Finding the machine's wheels may read the indexes. A lock pins them, so then they are no input.
        wheels = functools.cache(lambda: local_files(target, lock, self.builder.settings))
        done.inputs = Inputs.of(target, lock, None if lock else wheels())
        done.fingerprint = self._fingerprint(done.inputs, done.bases, refreshed)
        earlier = self._reusable_report(done.fingerprint)
        done.revision = revision_of(target, self.log.note, earlier.revision if earlier else None)
        if earlier and earlier.revision != done.revision:
            earlier = None
        sharing = self._sharing(lock)
        # A release needs its stages for the layer cache, and so goes through the engine's cached steps.
        if earlier and tagged and earlier.image_id == tagged.id and not sharing.pushes:
            done.built = Built(tagged, {})
        else:
            plan = plan_build(target, lock, done.bases, refreshed, wheels(), done.revision)
            done.built = self._build(target, plan, sharing)
        if earlier and earlier.wheel and earlier.image_id == done.built.image.id:
            self.log.note("nothing has changed, so the image and its report are reused")
            done.verdict, done.contents, done.sif = earlier.verdict, earlier.contents, earlier.sif
            done.wheel, done.reused = self.evidence.path / earlier.wheel, True

    def _build(self, target: Target, plan: Plan, sharing: Sharing) -> Built:
        self.builder.warn_if_disk_is_low(target, self.log)
        hosts = hosts_used_by(target)
        try:
            built = self.builder.build(plan, self.evidence.path, self.log, sharing, hosts=hosts)
        except Failed as failure:
            if is_emulated(self.engine, target.platform.architecture):
                refuse_crash(failure.message)
            raise
        refuse_leaked_secrets(self.engine, built.image, target, self.builder.settings, hosts, self.log)
        return built

    def _will_pull(self, base: str) -> bool:
        if self.options.prebuilt or self.options.pull is Pull.NEVER:
            return False
        return self.options.pull is Pull.ALWAYS or not is_for(self.engine.inspect(base), self.target.platform)

    def _pull_prebuilt(self, chosen: ChosenLock) -> Built:
        name = f"{self.options.prebuilt}:{self.target.id}"
        self.log.stage(f"getting {name}")
        # A staging tag moves with every build, so a local copy may be an old one.
        pull = Pull.NEVER if self.options.pull is Pull.NEVER else Pull.ALWAYS
        image = ensure_image(name, self.engine, pull, self.log.transfer, self.target.platform)
        if self.options.locks.is_strict:
            refuse_bootstrapped(image)
        differing = Inputs.of(chosen.target, chosen.lock).differences(Inputs.of_labels(image.labels))
        # Another builder's local wheels are its own business.
        stale = [part for part in differing if part != "wheels"]
        if stale:
            message = f"{name} was built from other inputs. These differ: {', '.join(stale)}."
            raise Failed("stale-prebuilt", message, "Run `opbake render` again, and build what it writes.")
        return Built(image, {})

    def _refresh_time(self, tagged: Image | None) -> str:
        """Return the time of the OS upgrade. A later build keeps the last one, so as not to go back to older layers."""
        if self.options.refresh:
            return refresh_time()
        last = recorded_in(tagged.labels).get("refreshed", "") if tagged else ""
        return last if re.fullmatch(r"[\d:TZ-]+", last) else ""

    def _fingerprint(self, inputs: Inputs, bases: Mapping[str, str], refreshed: str) -> str:
        """Hash the inputs, and everything else that a proof depends on."""
        images = [self.engine.inspect(name) for name in bases.values()]
        if self.target.containerfile:
            images += map(self._team_image, self.target.containerfile.images)
        ids = [image.id for image in images if image]
        parts = [inputs.label, ids, self.options.required, refreshed, source_repository(), self.engine.architecture]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def _team_image(self, name: str) -> Image:
        """Get an image that the team's steps start or copy from. One that holds only data may be for any platform."""
        try:
            return ensure_image(name, self.engine, self.options.pull, self.log.transfer, self.target.platform)
        except Unavailable:
            image = self.engine.inspect(name)
            if image is None or is_for(image, self.target.platform):
                raise
        self.log.note(
            f"warning: {name} was found only for {image.architecture}, whose programs do not run in this image"
        )
        return image

    def _reusable_report(self, fingerprint: str) -> Report | None:
        # What a device or a soak shows depends on the machine and the day.
        if self.options.device_options.uses_device:
            return None
        report = self.evidence.sealed_report()
        return report if report and report.ok and report.fingerprint == fingerprint else None

    def _sharing(self, lock: Lock | None) -> Sharing:
        sharing = self.options.sharing
        if sharing.sources and not lock:
            self.log.note("warning: the layer cache needs a lock, as only a lock says what a layer holds")
            return Sharing()
        if self.options.pull is Pull.NEVER:
            return replace(sharing, sources=())
        return sharing

    def _verify(self, image: Image) -> Verdict:
        self.log.stage("verifying under emulation" if is_emulated(self.engine, image.architecture) else "verifying")
        self.evidence.set_aside()
        shutil.rmtree(self.evidence.path / SOAK, ignore_errors=True)
        device_run = DeviceRun(self.options.device_options, self.evidence.path / SOAK, on_stage=self.log.stage)
        expected = Expectation.of_target(self.target, self.options.required)
        verdict = verify_image(self.engine, image, None, expected, device_run)
        for check in verdict.checks:
            self.log.write(f"{check.status} {check.title}: {check.message}")
        return verdict

    def _read_contents(self, image: Image) -> Contents:
        layers = [Layer.of_step(command, size) for command, size in self.engine.history(image.id) if size]
        return read_contents(self.engine, image, "python3").model_copy(update={"layers": layers})
