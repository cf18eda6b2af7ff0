from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from opbake.cli.device_options import DeviceOption, RanksOption, SoakOption, StallOption, device_options
from opbake.cli.options import (
    AccelOption,
    CacheOption,
    EngineOption,
    JsonOption,
    LockedOption,
    MatrixOption,
    PullOption,
    RefreshOption,
    RequireOption,
    TargetOption,
    print_json,
    selected,
)
from opbake.model.choices import Promote, Pull, Required
from opbake.model.errors import BadInput


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    locked: LockedOption = False,
    refresh: RefreshOption = False,
    push: Annotated[str | None, Option(metavar="REPO", help="Publish the verified images to this repository.")] = None,
    promote: Annotated[
        Promote | None,
        Option(
            case_sensitive=False,
            help="Which release tags to move. all (default): every one, if all targets pass. passed: those that pass.",
        ),
    ] = None,
    prebuilt: Annotated[
        str | None, Option(metavar="REPO", help="Verify REPO:<id> from `docker buildx bake` instead of building.")
    ] = None,
    cache_from: Annotated[
        str | None,
        Option(metavar="REPO", help="Reuse the layers of the releases in this repository. --push does so by itself."),
    ] = None,
    jobs: Annotated[
        int, Option(min=1, metavar="N", help="Build this many targets at once, as far as cores and memory allow.")
    ] = 1,
    require: RequireOption = Required.LOADED,
    device: DeviceOption = False,
    soak: SoakOption = None,
    ranks: RanksOption = None,
    stall: StallOption = None,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Append the results to this file, as Markdown.")
    ] = None,
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    cache_dir: CacheOption = None,
    json: JsonOption = False,
) -> int:
    """Build each target, verify it from inside, and only then tag it."""
    from opbake.cli.output.grid import grid_markdown
    from opbake.cli.output.reporter import TerminalReporter
    from opbake.cli.output.summary import print_failures, print_summary
    from opbake.guest.steps.jobs import job_count
    from opbake.host.engines import pick_engine
    from opbake.host.settings import Settings
    from opbake.host.threads import side_by_side
    from opbake.lock import LockFolder
    from opbake.model.target import Target
    from opbake.pipeline.building import Builder
    from opbake.pipeline.cache.store import ObjectStore
    from opbake.pipeline.options import BuildOptions, Sharing
    from opbake.pipeline.result import BuildResult
    from opbake.pipeline.runner import Pipeline
    from opbake.release.naming import repository_named
    from opbake.verify.judge import unreachable_without_device
    from opbake.verify.soak.runs import check_soak_configs

    if promote and push is None:
        raise BadInput("bad-option", "--promote does nothing by itself.", "Add --push REPO.")
    if refresh and prebuilt:
        raise BadInput("bad-option", "--refresh needs a build.", "Give it to `opbake render` instead.")
    destination = None if push is None else repository_named(push, "--push")
    source = None if prebuilt is None else repository_named(prebuilt, "--prebuilt")
    on_device = device_options(device, soak, ranks, stall, require)
    caches = [destination, None if cache_from is None else repository_named(cache_from, "--cache-from")]
    sharing = Sharing(tuple(dict.fromkeys(filter(None, caches))), pushes=bool(destination))
    options = BuildOptions(pull, require, on_device, refresh, locked or bool(destination), source, sharing)
    chosen = selected(matrix, accel, target)
    LockFolder.of(chosen).check(chosen.targets, must_be_current=locked)
    if require is Required.COMPUTED and not on_device.uses_device:
        for each in chosen.targets:
            if ops := unreachable_without_device(each.ops, each.accelerator):
                message = f"{each.id} cannot reach `computed` without a device, because of {', '.join(ops)}."
                raise BadInput("bad-option", message, "Add --device on a machine with a card, or leave out --require.")
    if on_device.soak_seconds:
        check_soak_configs([path for each in chosen.targets for path in each.configs])
    builder = Builder(pick_engine(engine, to_build=not source), Settings.of_machine(), ObjectStore.at(cache_dir))

    # Two targets on one card would take each other's memory.
    at_once = 1 if on_device.uses_device else min(jobs, job_count(), len(chosen.targets))
    reporter = TerminalReporter(may_be_live=at_once == 1)

    def build(each: Target) -> BuildResult:
        result = Pipeline(builder, chosen, options, reporter).run(each)
        print_failures(result)
        return result

    results = side_by_side([partial(build, each) for each in chosen.targets], at_once)
    if destination:
        from opbake.cli.output.summary import print_publishing_failures
        from opbake.release.publishing import publish

        built, results = results, publish(results, builder.engine, destination, promote or Promote.ALL, reporter)
        print_publishing_failures(built, results)
    if summary:
        with summary.open("a", encoding="utf-8") as file:
            print(grid_markdown(results), file=file)
    if json:
        print_json({"ok": all(each.ok for each in results), "targets": [each.as_json() for each in results]})
    else:
        print_summary(results, builder.engine)
    # A failed build, 1, wins over something that the machine lacks, 3.
    return min((each.error.exit_code for each in results if each.error), default=0)
