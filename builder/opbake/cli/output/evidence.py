"""The files in `dist/<id>/` that tell what became of the last build."""

from opbake.cli.output.grid import grid_markdown
from opbake.cli.output.json import dumps
from opbake.cli.output.junit import junit_xml
from opbake.host.files import sha256_of, write_atomically
from opbake.model.checks import Check, failed
from opbake.pipeline.evidence import REPORT, SBOM, EvidenceFolder
from opbake.pipeline.result import BuildResult


def save_evidence(result: BuildResult) -> None:
    """A file that does not apply is removed, so that none describes an earlier image."""
    files = {
        "junit.xml": junit_xml(result.target.id, _checks(result)).decode(),
        "summary.md": grid_markdown([result]),
        "pushed.txt": result.release and f"{result.release.image}\n",
        REPORT: f"{dumps(result.as_json())}\n",
    }
    if not (result.reused and (result.folder / SBOM).exists()):
        files = {SBOM: _sbom(result)} | files
    for name, text in files.items():
        if text:
            write_atomically(result.folder / name, text.encode())
        else:
            (result.folder / name).unlink(missing_ok=True)
    EvidenceFolder(result.folder).seal()


def _checks(result: BuildResult) -> list[Check]:
    checks = list(result.verdict.checks if result.verdict else ())
    if result.error and not (result.verdict and result.verdict.error):
        checks.append(Check.of("build", None, failed(result.error.message, result.error.fix)))
    return checks


def _sbom(result: BuildResult) -> str | None:
    if not (result.contents and result.candidate):
        return None
    from opbake.release.sbom import sbom_json

    proof = {op.name: result.proof[op.name] for op in result.target.ops}
    hashes = {**result.hashes, "deepspeed": [sha256_of(result.wheel)] if result.wheel else []}
    return sbom_json(result.target.id, result.candidate.id, result.contents, proof, hashes)
