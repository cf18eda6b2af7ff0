"""What `build --push` does once every target has had its turn."""

from collections.abc import Sequence
from dataclasses import replace

from opbake.build.result import BuildResult
from opbake.choices import Promote
from opbake.engines import Engine
from opbake.errors import OpbakeError
from opbake.references import Reference
from opbake.release.promotion import promote
from opbake.release.upload import upload
from opbake.report.progress import Progress


def publish(results: Sequence[BuildResult], engine: Engine, destination: Reference, when: Promote) -> list[BuildResult]:
    """A report is saved as soon as it has a digest, so that `promote` can finish an interrupted release."""
    results = list(results)

    def is_off() -> bool:
        return when is Promote.ALL and not all(each.ok for each in results)

    for index, result in enumerate(results):
        if result.ok and not is_off():
            results[index] = _upload(result, engine, destination)
            results[index].save()
    if when is Promote.NONE or is_off():
        return results
    try:
        promote([each.release for each in results if each.release])
    except OpbakeError as error:
        # The saved reports still pass, and so can be promoted later.
        return [replace(each, error=error) if each.release else each for each in results]
    results = [
        replace(each, release=replace(each.release, promoted=True)) if each.release else each for each in results
    ]
    for result in results:
        result.save()
    return results


def _upload(result: BuildResult, engine: Engine, destination: Reference) -> BuildResult:
    assert result.candidate
    with Progress(result.target.id) as progress:
        progress.stage(f"pushing to {destination}")
        try:
            return replace(result, release=upload(engine, result.candidate, result.target.id, destination))
        except OpbakeError as error:
            return replace(result, error=error)
