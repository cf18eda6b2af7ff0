"""Build, verify, save the evidence, and only then tag."""

import contextlib
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from opbake import __version__
from opbake.explain import explain_file
from opbake.host.engines.emulation import is_emulated
from opbake.host.files import sha256_of
from opbake.lock import Lock
from opbake.model.errors import OpbakeError, as_opbake_error
from opbake.model.target import Target
from opbake.pipeline.builder import Builder
from opbake.pipeline.evidence.folder import LOCK, LOG, RUNNING_LOG, SBOM, EvidenceFolder
from opbake.pipeline.evidence.report import Base, Report
from opbake.pipeline.log import BuildLog
from opbake.pipeline.options import BuildOptions
from opbake.pipeline.reporter import Progress, StartProgress
from opbake.pipeline.result import BuildResult
from opbake.pipeline.steps import Done, Steps
from opbake.pipeline.workspace import claimed
from opbake.verify.verdict import Proof, Verdict

# Any other error is a refusal or a failed check, which names its own cause.
_FROM_TOOLS = ("build-failed", "disk-full", "out-of-memory")

_Work = Callable[[Steps, Done], None]


@dataclass(frozen=True)
class Pipeline:
    builder: Builder
    dist: Path
    options: BuildOptions
    start_progress: StartProgress

    def run(self, target: Target) -> BuildResult:
        """Build, verify and tag one target. Errors are returned, so that other targets still run."""
        evidence, done = EvidenceFolder(self.dist / target.id), Done()
        result = None
        try:
            with self.start_progress(target.id) as progress, claimed(evidence.path, progress.note):
                result = self._attempt(target, evidence, done, progress, Steps.run)
                if result.ok:
                    return self._save_and_tag(result, done)
                _save(result, done)
                return result
        except Exception as caught:
            if result and result.error:
                return result
            return self._result(target, evidence, done, as_opbake_error(caught))

    def trial(self, target: Target, lock: Lock, folder: Path) -> BuildResult:
        """Build and verify a target with this lock, in `folder`. Nothing is tagged, and no report is saved."""
        evidence, done = EvidenceFolder(folder), Done()
        try:
            with self.start_progress(target.id) as progress, claimed(folder, progress.note):
                return self._attempt(target, evidence, done, progress, partial(Steps.try_lock, lock=lock))
        except OSError as caught:
            return self._result(target, evidence, done, as_opbake_error(caught))

    def _attempt(
        self, target: Target, evidence: EvidenceFolder, done: Done, progress: Progress, work: _Work
    ) -> BuildResult:
        """Run the steps. Only a build that ends replaces `build.log`, which is part of the tagged image's evidence."""
        running, finished = evidence.path / RUNNING_LOG, evidence.path / LOG
        try:
            with BuildLog(running, progress, self.builder.settings.redact, finished) as log:
                error = self._run_steps(Steps(target, self.builder, self.options, evidence, log), done, work)
        except BaseException:
            if running.exists() and not finished.exists():
                running.rename(finished)
            raise
        if done.reused and not error:
            running.unlink()
        else:
            evidence.set_aside()
            running.replace(finished)
        return self._result(target, evidence, done, error, log, progress.elapsed)

    def _run_steps(self, steps: Steps, done: Done, work: _Work) -> OpbakeError | None:
        try:
            work(steps, done)
        except OpbakeError as error:
            return error
        except Exception as caught:
            steps.log.write(traceback.format_exc())
            unexpected = as_opbake_error(caught)
            unexpected.message = self.builder.settings.redact(unexpected.message)
            return unexpected
        return done.verdict.error if done.verdict else None

    def _save_and_tag(self, result: BuildResult, done: Done) -> BuildResult:
        """Save the evidence first, so that no image has its tag without it."""
        assert result.image
        try:
            _save(result, done)
            self.builder.engine.tag(result.image.id, result.target.image)
        except (OSError, OpbakeError) as caught:
            error = as_opbake_error(caught)
            state = "The image keeps its tag" if done.reused else "The image passed its checks, but was not tagged"
            error.message = f"{state}. Saving it and its report failed: {error.message}"
            if not done.reused:
                result = replace(result, report=result.report.model_copy(update={"contents": None}))
            result = result.failed_with(error)
            with contextlib.suppress(OSError):
                _save(result, done)
            return result
        result.evidence.supersede()
        if not done.sif:
            # It holds an earlier image.
            result.evidence.sif_file.unlink(missing_ok=True)
        return result

    def _result(
        self,
        target: Target,
        evidence: EvidenceFolder,
        done: Done,
        error: OpbakeError | None,
        log: BuildLog | None = None,
        seconds: float = 0,
    ) -> BuildResult:
        """Describe the build, however far it got."""
        verdict = done.verdict or Verdict({op.name: Proof.NONE for op in target.ops}, ())
        verdict = replace(verdict, emulated=is_emulated(self.builder.engine, target.platform.architecture))
        if error and error.code in _FROM_TOOLS:
            verdict = replace(verdict, causes=tuple(explain_file(evidence.path / LOG)))

        image, stages, image_id, size_bytes = None, {}, None, None
        if done.built:
            image, stages = done.built.image, dict(done.built.stages)
            image_id, size_bytes = image.id, image.size
        # Only an image that gets its tag is described further.
        tag, contents, sif = None, None, None
        if not error:
            tag, contents, sif = target.image, done.contents, done.sif
        lock_state = done.lock.state if done.lock else None
        wheel_name = done.wheel.name if done.wheel else None
        input_hashes = vars(done.inputs) if done.inputs else None
        bases = [Base.of(asked, used) for asked, used in done.bases.items()]
        notes = log.notes if log else []
        compiled = log.compiled if log else None

        report = Report.of_verdict(
            verdict,
            contents,
            **target.as_json(),
            image=tag,
            image_id=image_id,
            digest=image_id,
            size_bytes=size_bytes,
            release=None,
            lock=lock_state,
            wheel=wheel_name,
            sif=sif,
            oldest_driver=target.accelerator.oldest_driver(target.toolkit) or None,
            bases=bases,
            engine={"name": self.builder.engine.name, "version": done.engine_version},
            opbake=__version__,
            inputs=input_hashes,
            revision=done.revision,
            fingerprint=done.fingerprint,
            reused=done.reused,
            notes=notes,
            compile=compiled,
            seconds=round(seconds, 1),
        )
        result = BuildResult(target, evidence, report, image, stages, verdict.causes)
        return result.failed_with(error) if error else result


def _save(result: BuildResult, done: Done) -> None:
    lock = done.lock.lock if done.lock else None
    result.evidence.write(LOCK, lock.text() if lock else None)
    contents, image = result.report.contents, result.image
    if not (contents and image and done.wheel):
        result.evidence.write(SBOM, None)
    elif not done.reused:
        # Its library is slow to import, and a build in which nothing has changed does not need it.
        from opbake.pipeline.evidence.sbom import known_hashes, sbom_json

        proof = {op.name: result.report.proof[op.name] for op in result.target.ops}
        hashes = known_hashes(contents, lock, sha256_of(done.wheel))
        result.evidence.write(SBOM, sbom_json(result.target.id, image.id, contents, proof, hashes))
    result.save()
