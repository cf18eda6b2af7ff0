"""What `build --push` does after every target has been built."""

from collections.abc import Sequence
from dataclasses import replace

from opbake.host.engines import Engine
from opbake.model.choices import Promote
from opbake.model.errors import OpbakeError
from opbake.model.references import Reference
from opbake.pipeline.reporter import Reporter
from opbake.pipeline.result import BuildResult
from opbake.pipeline.stages.registry_cache import RegistryCache
from opbake.release.promotion import promote
from opbake.release.upload import upload


def publish(
    results: Sequence[BuildResult], engine: Engine, destination: Reference, when: Promote, reporter: Reporter
) -> list[BuildResult]:
    """A report is saved as soon as it has a digest, so that `promote` can finish an interrupted release."""
    results = list(results)

    def is_cancelled() -> bool:
        return when is Promote.ALL and not all(each.ok for each in results)

    for index, result in enumerate(results):
        if result.ok and not is_cancelled():
            results[index] = _upload(result, engine, destination, reporter)
            reporter.save(results[index])
    if when is Promote.NONE or is_cancelled():
        return results
    try:
        promote([each.release for each in results if each.release], engine.name)
    except OpbakeError as error:
        # The saved reports still pass, and so can be promoted later.
        return [replace(each, error=error) if each.release else each for each in results]
    results = [
        replace(each, release=replace(each.release, promoted=True)) if each.release else each for each in results
    ]
    for result in results:
        reporter.save(result)
    return results


def _upload(result: BuildResult, engine: Engine, destination: Reference, reporter: Reporter) -> BuildResult:
    assert result.candidate
    with reporter.progress(result.target.id) as progress:
        progress.stage(f"pushing to {destination}")
        try:
            release = upload(engine, result.candidate, result.target.id, destination, progress.transfer)
        except OpbakeError as error:
            return replace(result, error=error)
        cache = RegistryCache(destination, engine)
        if result.stages:
            progress.stage("pushing the layer cache")
        for key, image in result.stages.items():
            cache.push(key, image)
        if cache.fault:
            progress.note(f"warning: the layer cache was not saved, so the next build is slower. {cache.fault}")
    return replace(result, release=release)
