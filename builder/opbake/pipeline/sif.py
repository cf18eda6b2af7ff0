"""Writing a verified image as a SIF, and verifying that file."""

import tempfile
from pathlib import Path

from opbake.host.apptainer import Apptainer
from opbake.host.engines import Engine, Image
from opbake.host.files import sha256_of
from opbake.model.checks import Status
from opbake.model.errors import Failed
from opbake.pipeline.evidence.report import Sif
from opbake.pipeline.log import BuildLog
from opbake.pipeline.workspace import CONTEXT_PREFIX
from opbake.verify.expectation import Expectation
from opbake.verify.sif import verify_sif


def write_sif(apptainer: Apptainer, engine: Engine, image: Image, path: Path, log: BuildLog) -> Sif:
    """Replace the file at `path`, but only with a SIF that passes the checks that it records."""
    log.stage("writing the SIF")
    with tempfile.TemporaryDirectory(prefix=CONTEXT_PREFIX, dir=path.parent.absolute()) as scratch:
        archive, candidate = Path(scratch, "image.tar"), Path(scratch, path.name)
        engine.save(image.id, archive)
        apptainer.convert(archive, candidate, image.architecture)
        archive.unlink()
        log.stage("verifying the SIF")
        converted = apptainer.inspect(candidate)
        verdict = verify_sif(apptainer, converted, None, Expectation.of_labels(converted.labels))
        for check in verdict.checks:
            log.write(f"{check.status} {check.title} in the SIF: {check.message}")
            if check.id == "host" and check.status is Status.WARN:
                log.note(f"warning: {check.message}")
        if verdict.error:
            message = f"The image passed its checks, but its SIF did not. {verdict.error.message}"
            raise Failed(verdict.error.code, message, verdict.error.fix)
        candidate.replace(path)
    return Sif(file=path.name, sha256=sha256_of(path), checks=verdict.checks)


def is_intact(sif: Sif | None, path: Path) -> bool:
    return sif is not None and path.is_file() and sha256_of(path) == sif.sha256
