"""What `promote` does before it moves a tag: find the reports, check them, and sign their images."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from opbake.host.registry import Repository
from opbake.model.errors import BadInput, Failed
from opbake.model.references import Reference
from opbake.pipeline.evidence.folder import read_reports
from opbake.pipeline.evidence.report import Report
from opbake.release.naming import image_named, repository_named
from opbake.release.shared_tags import by_tag, missing_platforms
from opbake.release.signing import Signer
from opbake.release.stored import sbom_of, stored_reports


def reports_named(typed: str) -> list[Report]:
    """Read the reports in a file or a folder, or those that the registry keeps for an image."""
    path = Path(typed)
    # A registry's name has a dot or a port, and an image's ends in a tag or a digest.
    looks_like_image = re.match(r"\w[\w-]*[.:][^/]*/|\w[^:]*/[^/]+:", typed) and not typed.endswith(".json")
    if looks_like_image and not path.exists():
        return stored_reports(image_named(typed))
    return read_reports(path)


def groups_in(reports: Sequence[Report], expected: Collection[str]) -> list[list[Report]]:
    """Group the reports by their release tag. Fail if any target, or any platform of a tag, has no release."""
    reported = {report.id for report in reports}
    reasons = [f"{report.id} did not pass" for report in reports if not report.ok]
    reasons += [f"{report.id} was not uploaded" for report in reports if report.ok and not report.release]
    reasons += [f"{name} has no report" for name in expected if name not in reported]
    if reasons:
        fix = "Build those targets with --push, and promote again when they pass."
        raise Failed("incomplete-release", f"No tag has moved, because {', '.join(reasons)}.", fix)
    for release in (report.uploaded for report in reports):
        repository_named(release.repository, "A report's repository")
        if not re.fullmatch(r"\w[\w.-]*@sha256:[0-9a-f]{64}", f"{release.tag}@{release.digest}", re.ASCII):
            message = f"A report names {release.tag!r} at {release.digest!r}, which is not a valid tag and digest."
            raise BadInput("invalid-report", message, "Use the report as `opbake build --push` wrote it.")
    groups = by_tag(reports)
    for group in groups:
        if missing := missing_platforms(group):
            message = f"No tag has moved, because {group[0].uploaded.tag} has no report for {', '.join(missing)}."
            fix = "Name a report or a fixed tag for each platform. To roll back, name the fixed tag of the whole index."
            raise Failed("incomplete-release", message, fix)
    return groups


def sign_reported(report: Report, signer: Signer) -> None:
    repository = Repository(Reference.parse(report.uploaded.repository), to_push=True)
    signer.sign(repository, report.uploaded, sbom_of(repository, report))
