"""Build, verify, and only then tag."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from opbake.build.bases import acquire_bases
from opbake.build.log import BuildLog
from opbake.build.result import BuildResult
from opbake.build.wheelhouse import stage_wheels
from opbake.choices import Pull, Required
from opbake.engines import Engine, Image, Sandbox
from opbake.errors import Failed, OpbakeError
from opbake.files import write_atomically
from opbake.host.settings import Settings
from opbake.render import context_files, write_context
from opbake.report.progress import Progress
from opbake.target import Target
from opbake.verify import verify_image
from opbake.verify.expectation import Expectation

_PRINT_WHEEL = """
import pathlib, sys
(wheel,) = pathlib.Path("/opt/opbake/wheel").glob("*.whl")
sys.stdout.buffer.write(wheel.name.encode() + b"\\n" + wheel.read_bytes())
"""


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    settings: Settings
    dist: Path
    pull: Pull
    required: Required

    def run(self, target: Target) -> BuildResult:
        """A failure is a result, so that the other targets still get their turn."""
        folder = self.dist / target.id
        folder.mkdir(parents=True, exist_ok=True)
        result = BuildResult(target, folder, self.engine.name, self.engine.version())
        with Progress(target.id) as progress, result.log_file.open("w", encoding="utf-8") as file:
            log = BuildLog(file, progress, self.settings.redact)
            try:
                bases = acquire_bases(target, self.engine, self.pull, log)
                result = replace(result, bases=bases)
                candidate = self._build(target, bases, folder, log)
                result = replace(result, candidate=candidate)
                log.stage("verifying")
                verdict = verify_image(self.engine, candidate, "python3", Expectation.of_target(target, self.required))
                result = replace(result, verdict=verdict, error=verdict.error)
                for check in verdict.checks:
                    log.write(f"{check.status} {check.title}: {check.message}")
                if verdict.ok:
                    result = replace(result, wheel=self._save_wheel(candidate, folder))
                    self.engine.tag(candidate.id, target.image)
            except OpbakeError as error:
                result = replace(result, error=error)
            result = replace(result, seconds=progress.elapsed)
        result.save()
        return result

    def _build(self, target: Target, bases: dict[str, str], folder: Path, log: BuildLog) -> Image:
        log.stage("building")
        with tempfile.TemporaryDirectory(prefix="context-", dir=folder) as scratch, self.settings.secrets() as secrets:
            context = Path(scratch).absolute()
            write_context(context, context_files(target, bases))
            stage_wheels(target, self.settings.wheel_folders, context)
            candidate = self.engine.build(context, secrets, log.write)
        if candidate is None:
            raise log.first_error()
        return candidate

    def _save_wheel(self, image: Image, folder: Path) -> Path:
        printed = self.engine.run(image.id, ["python3", "-c", _PRINT_WHEEL], Sandbox.STRICT)
        if not printed.ok:
            raise Failed("wheel-unreadable", f"The image's wheel cannot be read: {printed.complaint}", "Build again.")
        name, _, content = printed.stdout.partition(b"\n")
        wheel = folder / Path(name.decode()).name
        write_atomically(wheel, content)
        for older in set(folder.glob("deepspeed-*.whl")) - {wheel}:
            older.unlink()
        return wheel
