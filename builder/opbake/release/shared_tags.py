"""A release tag that the images of several platforms share. It points to an index, which lists them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from opbake.host.registry import Manifest, Repository
from opbake.model.errors import BadInput
from opbake.model.platforms import find_platform
from opbake.model.references import Reference
from opbake.model.release import Release, fixed_tag_of
from opbake.pipeline.evidence.report import Report
from opbake.release.promotion import uploaded_manifest
from opbake.release.signing import Signer
from opbake.release.stored import sbom_of, store_index_reports

_OCI_INDEX = "application/vnd.oci.image.index.v1+json"
_DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"


def by_tag(reports: Iterable[Report]) -> list[list[Report]]:
    """Group uploaded images by their release tag, with one for each platform."""
    groups: dict[tuple[str, str], dict[str, Report]] = {}
    for report in reports:
        release = report.uploaded
        group = groups.setdefault((release.repository, release.tag), {})
        for other in group.values():
            _refuse_conflict(other, report)
        group.setdefault(report.platform, report)
    return [[group[platform] for platform in sorted(group)] for group in groups.values()]


def missing_platforms(group: Sequence[Report]) -> list[str]:
    present = {report.platform for report in group}
    return [platform for platform in group[0].uploaded.platforms if platform not in present]


def release_of(group: Sequence[Report], signer: Signer | None, engine: str | None = None) -> Release:
    """Return what a complete group's tag must point to. An index is uploaded, signed and given its fixed tag."""
    first = group[0].uploaded
    if len(group) == 1:
        return first
    repository = Repository(Reference.parse(first.repository), engine=engine, to_push=True)
    index = _index_of(group, repository)
    fixed_tag = fixed_tag_of(first.tag, index.digest)
    release = Release(first.repository, first.tag, fixed_tag, index.digest, platforms=first.platforms, index=fixed_tag)
    is_new = repository.manifest(fixed_tag) is None
    if is_new and not signer and any(report.uploaded.signed for report in group):
        message = f"The images of {first.tag} are signed, and the index that lists them would not be."
        raise BadInput("bad-option", message, "Give `opbake promote` the same --sign.")
    if is_new:
        repository.set_tag(index.digest, index)
    if signer:
        signer.sign(repository, release, *(sbom_of(repository, report) for report in group))
    store_index_reports(repository, index.digest, [_listed_in(report, fixed_tag) for report in group])
    if is_new:
        repository.set_tag(fixed_tag, index)
    return release


def _listed_in(report: Report, index: str) -> Report:
    return report.released_as(replace(report.uploaded, index=index))


def _index_of(group: Sequence[Report], repository: Repository) -> Manifest:
    """Make the index. The same images always give the same bytes, so a rollback finds its signature."""
    listed = []
    for report in group:
        platform, manifest = find_platform(report.platform), uploaded_manifest(repository, report.uploaded)
        if manifest.is_index:
            # Another builder made it, and engines do not look into an index within an index.
            manifest = uploaded_manifest(
                repository, replace(report.uploaded, digest=manifest.digest_for(platform) or "")
            )
        descriptor = {"mediaType": manifest.media_type, "digest": manifest.digest, "size": len(manifest.content)}
        listed.append(descriptor | {"platform": {"architecture": platform.architecture, "os": "linux"}})
    kind = _DOCKER_LIST if all("vnd.docker" in str(descriptor["mediaType"]) for descriptor in listed) else _OCI_INDEX
    return Manifest(kind, json.dumps({"schemaVersion": 2, "mediaType": kind, "manifests": listed}).encode())


def _refuse_conflict(one: Report, other: Report) -> None:
    name = f"{one.uploaded.repository}:{one.uploaded.tag}"
    if one.uploaded.digest == other.uploaded.digest:
        return
    if one.platform == other.platform or not one.uploaded.platforms or not other.uploaded.platforms:
        message = f"Two reports name different images for {name}."
        raise BadInput("conflicting-reports", message, "Pass only one of the two reports.")
    versions = [(report.deepspeed, report.torch, report.python, report.toolkit) for report in (one, other)]
    # An image keeps its commit while its inputs do not change, and may have local wheels of its own platform.
    files = [(report.inputs or {}).get("files") for report in (one, other)]
    if versions[0] != versions[1] or (files[0] != files[1] and one.revision != other.revision):
        message = f"{one.id} and {other.id} would share {name}, and were built from different versions or commits."
        raise BadInput("conflicting-reports", message, "Build both with --push from the same commit.")
