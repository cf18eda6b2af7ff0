"""The evidence that the registry keeps beside each image, so that any machine can promote it."""

from dataclasses import replace

from opbake.host.registry import Repository
from opbake.host.registry.attachments import get_files, put_files
from opbake.model.errors import BadInput, Failed
from opbake.model.references import Reference
from opbake.pipeline.evidence.folder import LOCK, REPORT, SBOM, EvidenceFolder
from opbake.pipeline.evidence.report import Report, parse_reports


def store_evidence(repository: Repository, report: Report, folder: EvidenceFolder) -> None:
    """Store a released image's report, SBOM and lock. Those of its first upload stay, as tags may be immutable."""
    assert report.release
    if _passing_report(repository, report.release.digest):
        return
    files = {REPORT: report.text().encode()}
    for name in (SBOM, LOCK):
        if (folder.path / name).is_file():
            files[name] = (folder.path / name).read_bytes()
    put_files(repository, _tag_of(report.release.digest), files)


def stored_report(image: Reference) -> Report:
    """Return the passing report of the image that has this tag or digest."""
    repository = Repository(image, to_push=True)
    manifest = repository.manifest(image.digest or image.tag)
    if manifest is None:
        fix = "Name one of the repository's fixed tags, which have the form <id>-<12 digits>."
        raise Failed("not-uploaded", f"The registry does not have {image}, so no tag has moved.", fix)
    report = _passing_report(repository, manifest.digest)
    if not (report and report.release):
        fix = (
            "If opbake 0.3.0 or earlier released it, run `opbake promote` with the report.json that its build saved. "
            "Otherwise check out the commit that you want, and release it with `opbake build --push`."
        )
        raise Failed("no-report", f"The registry has no passing report for {image}, so no tag has moved.", fix)
    # The image and its report may have been copied here from another repository.
    return report.released_as(replace(report.release, repository=repository.name))


def stored_sbom(repository: Repository, digest: str) -> bytes | None:
    return get_files(repository, _tag_of(digest)).get(SBOM)


def _passing_report(repository: Repository, digest: str) -> Report | None:
    content = get_files(repository, _tag_of(digest)).get(REPORT, b"")
    try:
        report = parse_reports(content.decode(errors="replace"), REPORT)[0]
    except BadInput:
        return None
    is_this_images = report.release is not None and report.release.digest == digest
    return report if report.ok and is_this_images else None


def _tag_of(digest: str) -> str:
    return f"{digest.replace(':', '-')}.report"
