"""Finding the images to release in saved reports."""

import re
from collections.abc import Collection, Sequence

from opbake.model.errors import BadInput, Failed
from opbake.model.release import Release
from opbake.release.naming import repository_named
from opbake.release.saved import SavedReport


def releases_in(reports: Sequence[SavedReport], expected: Collection[str]) -> list[Release]:
    """All of them, or an error: a release must have every target."""
    reasons = [f"{each.id} did not pass" for each in reports if not each.ok]
    reasons += [f"{each.id} was not uploaded" for each in reports if each.ok and not each.release]
    reasons += [f"{name} has no report" for name in expected if name not in {each.id for each in reports}]
    if reasons:
        fix = "Build those targets with --push, and promote again when they pass."
        raise Failed("incomplete-release", f"No tag has moved, because {', '.join(reasons)}.", fix)
    chosen: dict[tuple[str, str], Release] = {}
    for release in (each.release for each in reports if each.release):
        repository_named(release.repository, "A report's repository")
        if not re.fullmatch(r"\w[\w.-]*@sha256:[0-9a-f]{64}", f"{release.tag}@{release.digest}", re.ASCII):
            message = f"A report names {release.tag!r} at {release.digest!r}, which is not a valid tag and digest."
            raise BadInput("invalid-report", message, "Use the report as `opbake build --push` wrote it.")
        if chosen.setdefault((release.repository, release.tag), release).digest != release.digest:
            message = f"Two reports name different images for {release.repository}:{release.tag}."
            raise BadInput("conflicting-reports", message, "Pass only one of the two reports.")
    return list(chosen.values())
