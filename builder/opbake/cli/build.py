from pathlib import Path
from typing import Annotated

from typer import Option

from opbake.choices import Promote, Pull, Required
from opbake.cli.gate_options import DeviceOption, RanksOption, SoakOption, StallOption, gate_of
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
from opbake.errors import BadInput


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    locked: LockedOption = False,
    refresh: RefreshOption = False,
    push: Annotated[str | None, Option(metavar="REPO", help="Publish the verified images there.")] = None,
    promote: Annotated[
        Promote | None,
        Option(
            case_sensitive=False, help="Move release tags if all targets pass (default), for those that do, or not."
        ),
    ] = None,
    prebuilt: Annotated[
        str | None, Option(metavar="REPO", help="Do not build: take REPO:<id>, as `docker buildx bake` made it.")
    ] = None,
    require: RequireOption = Required.LOADED,
    device: DeviceOption = False,
    soak: SoakOption = None,
    ranks: RanksOption = None,
    stall: StallOption = None,
    summary: Annotated[Path | None, Option(metavar="FILE", help="Append the results to it, as Markdown.")] = None,
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    cache_dir: CacheOption = None,
    json: JsonOption = False,
) -> int:
    """Build each target, verify it from inside, and only then tag it."""
    from opbake.build.building import Builder
    from opbake.build.options import BuildOptions
    from opbake.build.pipeline import Pipeline
    from opbake.cache.store import ObjectStore
    from opbake.engines import pick_engine
    from opbake.host.settings import Settings
    from opbake.release.naming import repository_named
    from opbake.report.grid import grid_markdown
    from opbake.report.summary import print_summary, print_trouble
    from opbake.verify.soak.runs import refuse_unsoakable

    if promote and push is None:
        raise BadInput("bad-option", "--promote does nothing by itself.", "Add --push REPO.")
    if refresh and prebuilt:
        raise BadInput("bad-option", "--refresh needs a build.", "Give it to `opbake render` instead.")
    destination = None if push is None else repository_named(push, "--push")
    source = None if prebuilt is None else repository_named(prebuilt, "--prebuilt")
    gate = gate_of(device, soak, ranks, stall, require)
    options = BuildOptions(pull, require, gate, refresh, locked or bool(destination), source)
    chosen = selected(matrix, accel, target)
    chosen.locks.check(chosen.targets, must_be_current=locked)
    if gate.soak_seconds:
        refuse_unsoakable([path for each in chosen.targets for path in each.configs])
    builder = Builder(pick_engine(engine, to_build=not source), Settings.of_machine(), ObjectStore.at(cache_dir))

    results = []
    for each in chosen.targets:
        results.append(Pipeline(builder, chosen, options).run(each))
        print_trouble(results[-1])
    if destination:
        from opbake.release.publishing import publish
        from opbake.report.summary import print_publishing_trouble

        built, results = results, publish(results, builder.engine, destination, promote or Promote.ALL)
        print_publishing_trouble(built, results)
    if summary:
        with summary.open("a", encoding="utf-8") as file:
            print(grid_markdown(results), file=file)
    if json:
        print_json({"ok": all(each.ok for each in results), "targets": [each.as_json() for each in results]})
    else:
        print_summary(results, builder.engine)
    # A failed build, 1, wins over something that the machine lacks, 3.
    return min((each.error.exit_code for each in results if each.error), default=0)
