"""The evidence that the registry keeps beside each image, so that any machine can promote it."""

from collections.abc import Sequence
from dataclasses import replace

from opbake.host.registry import Repository
from opbake.host.registry.attachments import get_files, put_files
from opbake.model.errors import BadInput, Failed
from opbake.model.references import Reference
from opbake.model.release import Release, fixed_tag_of, json_text
from opbake.pipeline.evidence.folder import LOCK, REPORT, SBOM, EvidenceFolder
from opbake.pipeline.evidence.report import Report, parse_reports


def store_evidence(repository: Repository, report: Report, folder: EvidenceFolder) -> None:
    """Store a released image's report, SBOM and lock. Those of its first upload stay, as tags may be immutable."""
    if _passing_reports(repository, report.uploaded.digest):
        return
    files = {REPORT: report.text().encode()}
    for name in (SBOM, LOCK):
        if (folder.path / name).is_file():
            files[name] = (folder.path / name).read_bytes()
    put_files(repository, _tag_of(report.uploaded.digest), files)


def store_index_reports(repository: Repository, digest: str, reports: Sequence[Report]) -> None:
    """Store the reports of the images that an index lists."""
    if not _passing_reports(repository, digest):
        text = json_text({"ok": True, "targets": [report.as_json() for report in reports]})
        put_files(repository, _tag_of(digest), {REPORT: text.encode()})


def stored_reports(image: Reference) -> list[Report]:
    """Return the passing report of the image that has this tag or digest, or one for each platform of an index."""
    repository = Repository(image, to_push=True)
    manifest = repository.manifest(image.digest or image.tag)
    if manifest is None:
        fix = "Name one of the repository's fixed tags, which have the form <id>-<12 digits>."
        raise Failed("not-uploaded", f"The registry does not have {image}, so no tag has moved.", fix)
    reports = _passing_reports(repository, manifest.digest)
    if not reports:
        fix = (
            "If opbake 0.3.0 or earlier released it, run `opbake promote` with the report.json that its build saved. "
            "Otherwise check out the commit that you want, and release it with `opbake build --push`."
        )
        raise Failed("no-report", f"The registry has no passing report for {image}, so no tag has moved.", fix)
    # The image and its report may have been copied here from another repository.
    return [report.released_as(replace(report.uploaded, repository=repository.name)) for report in reports]


def sbom_of(repository: Repository, report: Report) -> bytes:
    """Return an image's stored SBOM. An older release has none, and its report has all of it but the hashes."""
    stored = get_files(repository, _tag_of(report.uploaded.digest)).get(SBOM)
    if stored:
        return stored
    if not (report.contents and report.image_id):
        message = f"The report of {report.id} does not list what its image holds, so there is no SBOM to attach."
        raise BadInput("invalid-report", message, "Use the report as `opbake build --push` wrote it.")
    # Its library is slow to import.
    from opbake.pipeline.evidence.sbom import sbom_json

    return sbom_json(report.id, report.image_id, report.contents, report.proof, {}).encode()


def _passing_reports(repository: Repository, digest: str) -> list[Report]:
    content = get_files(repository, _tag_of(digest)).get(REPORT, b"")
    try:
        reports = parse_reports(content.decode(errors="replace"), REPORT)
    except BadInput:
        return []
    return reports if all(report.ok and _is_part_of(report.release, digest) for report in reports) else []


def _is_part_of(release: Release | None, digest: str) -> bool:
    return release is not None and (release.digest == digest or release.index == fixed_tag_of(release.tag, digest))


def _tag_of(digest: str) -> str:
    return f"{digest.replace(':', '-')}.report"
