from opbake.choices import Pull, Required
from opbake.cli.options import (
    AccelOption,
    CacheOption,
    EngineOption,
    JsonOption,
    MatrixOption,
    PullOption,
    RequireOption,
    TargetOption,
    print_json,
    selected,
)


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    require: RequireOption = Required.LOADED,
    cache_dir: CacheOption = None,
    json: JsonOption = False,
) -> int:
    """Build each target, verify it from inside, and only then tag it."""
    from opbake.build.pipeline import Pipeline
    from opbake.cache.store import ObjectStore
    from opbake.engines import pick_engine
    from opbake.host.settings import Settings
    from opbake.report.summary import print_summary, print_trouble

    chosen = selected(matrix, accel, target)
    pipeline = Pipeline(
        pick_engine(engine), Settings.of_machine(), ObjectStore.at(cache_dir), chosen.folder / "dist", pull, require
    )
    results = []
    for each in chosen.targets:
        results.append(pipeline.run(each))
        print_trouble(results[-1])
    if json:
        print_json({"ok": all(each.ok for each in results), "targets": [each.as_json() for each in results]})
    else:
        print_summary(results, pipeline.engine)
    # A failed build, 1, wins over something that the machine lacks, 3.
    return min((each.error.exit_code for each in results if each.error), default=0)
