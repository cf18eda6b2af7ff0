"""Finding the images to release in saved reports."""

import re
from collections.abc import Collection, Sequence

from opbake.model.errors import BadInput, Failed
from opbake.model.release import Release
from opbake.pipeline.evidence.report import Report
from opbake.release.naming import repository_named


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
