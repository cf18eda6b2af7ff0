"""What `build --push` does after every target has been built."""

from collections.abc import Sequence
from dataclasses import replace

from opbake.host.engines import Engine
from opbake.host.registry import Repository
from opbake.model.choices import Promote
from opbake.model.errors import OpbakeError
from opbake.model.references import Reference
from opbake.pipeline.evidence.folder import SBOM
from opbake.pipeline.reporter import Progress, StartProgress
from opbake.pipeline.result import BuildResult
from opbake.pipeline.stages.registry_cache import RegistryCache
from opbake.release.promotion import promote
from opbake.release.shared_tags import by_tag, missing_platforms, release_of
from opbake.release.signing import SIGNING_FAILED, Signer
from opbake.release.stored import store_evidence
from opbake.release.upload import upload


def publish(
    built: Sequence[BuildResult],
    engine: Engine,
    destination: Reference,
    when: Promote,
    start_progress: StartProgress,
    signer: Signer | None = None,
) -> list[BuildResult]:
    """Upload and sign the images that passed, and move their release tags as `when` allows."""
    results = list(built)

    def is_cancelled() -> bool:
        errors = [result.error.code for result in results if result.error]
        return SIGNING_FAILED in errors or (when is Promote.ALL and bool(errors))

    for index, result in enumerate(results):
        if result.ok and not is_cancelled():
            with start_progress(result.target.id) as progress:
                results[index] = _upload(result, engine, destination, signer, progress)
            # Saved at once, so that `promote` can finish an interrupted release.
            results[index].save()
    if when is Promote.NONE or is_cancelled():
        return results
    try:
        groups = by_tag(result.report for result in results if result.report.release)
        releases = [release_of(group, signer, engine.name) for group in groups if not missing_platforms(group)]
        promote(releases, engine.name)
    except OpbakeError as error:
        # The saved reports still pass, and so can be promoted later.
        return [result.failed_with(error) if result.report.release else result for result in results]
    indexes = {release.tag: release.index for release in releases}
    for index, result in enumerate(results):
        release = result.report.release
        if release and release.tag in indexes:
            promoted = replace(release, promoted=True, index=indexes[release.tag])
            results[index] = replace(result, report=result.report.released_as(promoted))
            results[index].save()
    return results


def _upload(
    result: BuildResult, engine: Engine, destination: Reference, signer: Signer | None, progress: Progress
) -> BuildResult:
    assert result.image
    progress.stage(f"pushing to {destination}")
    try:
        target = result.target
        release = upload(engine, result.image, target.id, destination, progress.transfer)
        shared = tuple(map(str, target.listed_platforms)) if len(target.listed_platforms) > 1 else ()
        release = replace(release, tag=target.release_tag, platforms=shared)
        repository = Repository(destination, engine=engine.name, to_push=True)
        if signer:
            progress.stage("signing")
            signer.sign(repository, release, (result.evidence.path / SBOM).read_bytes())
        # Last, so that an image which should have been signed, and was not, cannot be promoted by its tag.
        report = result.report.released_as(replace(release, signed=bool(signer)))
        store_evidence(repository, report, result.evidence)
    except OpbakeError as error:
        return result.failed_with(error)
    cache = RegistryCache(destination, engine)
    if result.stages:
        progress.stage("pushing the layer cache")
    for key, stage in result.stages.items():
        cache.push(key, stage)
    if cache.fault:
        progress.note(f"warning: the layer cache was not saved, so the next build is slower. {cache.fault}")
    return replace(result, report=report)
