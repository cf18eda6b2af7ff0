"""What `promote` does before it moves a tag: find the reports, check them, and sign their images."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from opbake.host.registry import Repository
from opbake.model.errors import BadInput, Failed
from opbake.model.references import Reference
from opbake.model.release import Release
from opbake.pipeline.evidence.folder import read_reports
from opbake.pipeline.evidence.report import Report
from opbake.pipeline.evidence.sbom import sbom_json
from opbake.release.naming import image_named, repository_named
from opbake.release.signing import Signer
from opbake.release.stored import stored_report, stored_sbom


def reports_named(typed: str) -> list[Report]:
    """Read the reports in a file or a folder, or the one that the registry keeps for an image."""
    path = Path(typed)
    # A registry's name has a dot or a port, and an image's ends in a tag or a digest.
    looks_like_image = re.match(r"\w[\w-]*[.:][^/]*/|\w[^:]*/[^/]+:", typed) and not typed.endswith(".json")
    if looks_like_image and not path.exists():
        return [stored_report(image_named(typed))]
    return read_reports(path)


def releases_in(reports: Sequence[Report], expected: Collection[str]) -> list[Release]:
    """Return every report's release, or fail if any target has none."""
    reported = {report.id for report in reports}
    reasons = [f"{report.id} did not pass" for report in reports if not report.ok]
    reasons += [f"{report.id} was not uploaded" for report in reports if report.ok and not report.release]
    reasons += [f"{name} has no report" for name in expected if name not in reported]
    if reasons:
        fix = "Build those targets with --push, and promote again when they pass."
        raise Failed("incomplete-release", f"No tag has moved, because {', '.join(reasons)}.", fix)
    chosen: dict[tuple[str, str], Release] = {}
    for release in (report.release for report in reports if report.release):
        repository_named(release.repository, "A report's repository")
        if not re.fullmatch(r"\w[\w.-]*@sha256:[0-9a-f]{64}", f"{release.tag}@{release.digest}", re.ASCII):
            message = f"A report names {release.tag!r} at {release.digest!r}, which is not a valid tag and digest."
            raise BadInput("invalid-report", message, "Use the report as `opbake build --push` wrote it.")
        if chosen.setdefault((release.repository, release.tag), release).digest != release.digest:
            message = f"Two reports name different images for {release.repository}:{release.tag}."
            raise BadInput("conflicting-reports", message, "Pass only one of the two reports.")
    return list(chosen.values())


def sign_reported(report: Report, signer: Signer) -> None:
    release = report.release
    assert release
    repository = Repository(Reference.parse(release.repository), to_push=True)
    signer.sign(repository, release, stored_sbom(repository, release.digest) or _sbom_from(report))


def _sbom_from(report: Report) -> bytes:
    """Make the SBOM again, for a release that has none in the registry. A report has all of it but the hashes."""
    if not (report.contents and report.image_id):
        message = f"The report of {report.id} does not list what its image holds, so there is no SBOM to attach."
        raise BadInput("invalid-report", message, "Use the report as `opbake build --push` wrote it.")
    return sbom_json(report.id, report.image_id, report.contents, report.proof, {}).encode()
