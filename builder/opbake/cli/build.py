from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from opbake.cli.device_flags import DeviceOption, RanksOption, SoakOption, StallOption, device_options
from opbake.cli.options import (
    AccelOption,
    CacheOption,
    EngineOption,
    JsonOption,
    LockedOption,
    MatrixOption,
    PlatformOption,
    PullOption,
    RefreshOption,
    RequireOption,
    TargetOption,
    platforms_named,
    print_json,
    selected,
)
from opbake.cli.promote import SignOption
from opbake.model.choices import Promote, Pull, Required
from opbake.model.errors import BadInput

if TYPE_CHECKING:
    from opbake.host.engines import Engine
    from opbake.matrix import Matrix
    from opbake.model.references import Reference
    from opbake.pipeline.options import BuildOptions
    from opbake.pipeline.result import BuildResult
    from opbake.verify.device_options import DeviceOptions


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    platform: PlatformOption = None,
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
    sign: SignOption = None,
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
    sif: Annotated[bool, Option("--sif", help="Also write and verify dist/<id>/<id>.sif, for Apptainer.")] = False,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Append the results to this file, as Markdown.")
    ] = None,
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    cache_dir: CacheOption = None,
    json: JsonOption = False,
) -> int:
    """Build each target, verify it from inside, and only then tag it."""
    from opbake.cli.output.builds import print_publishing_failures, print_summary
    from opbake.cli.output.progress import Progress
    from opbake.host.apptainer import Apptainer
    from opbake.host.engines import pick_engine
    from opbake.host.settings import Settings
    from opbake.lock import LockFolder
    from opbake.lock.policy import LockPolicy
    from opbake.pipeline.options import BuildOptions, Sharing
    from opbake.release.publishing import publish
    from opbake.release.signing import Signer

    if promote and push is None:
        raise BadInput("bad-option", "--promote does nothing by itself.", "Add --push REPO.")
    if sign is not None and push is None:
        raise BadInput("bad-option", "--sign signs images in a registry.", "Add --push REPO.")
    if refresh and prebuilt:
        raise BadInput("bad-option", "--refresh needs a build.", "Give it to `opbake render` instead.")
    destination, staging = _repository(push, "--push"), _repository(prebuilt, "--prebuilt")
    caches = dict.fromkeys(filter(None, [destination, _repository(cache_from, "--cache-from")]))
    on_device = device_options(device, soak, ranks, stall, require)
    chosen = selected(matrix, accel, target, platform)
    if destination:
        chosen.refuse_if_packaged("--push")
    _refuse_hopeless(chosen, require, on_device)
    # Finding an engine may install one, so it waits until the input has been checked, if it can.
    find_engine = cache(partial(pick_engine, engine, to_build=not staging))
    may_emulate = bool(platforms_named(platform))
    if not may_emulate and len({one.platform for one in chosen.targets}) > 1:
        chosen = _native_targets(chosen, find_engine())
    settings = Settings.of_machine(*chosen.targets)
    locks = LockPolicy(LockFolder.of(chosen), settings, locked, bool(destination), bool(staging), pull)
    sharing, apptainer = Sharing(tuple(caches), destination), Apptainer() if sif else None
    options = BuildOptions(pull, require, on_device, refresh, locks, staging, sharing, apptainer)
    locks.refuse_unusable(chosen.targets)
    signer = None if sign is None else Signer(sign)

    used_engine = find_engine()
    if not may_emulate:
        chosen = _native_targets(chosen, used_engine)
    _require_emulation(chosen, options, used_engine)
    results = built = _build(chosen, options, used_engine, jobs, cache_dir)
    if destination:
        results = publish(built, used_engine, destination, promote or Promote.ALL, Progress, signer)
        print_publishing_failures(built, results)

    if summary:
        _append_summary(summary, results)
    if json:
        reports = [result.report.as_json() for result in results]
        print_json({"ok": all(result.ok for result in results), "targets": reports})
    else:
        print_summary(results, used_engine)
    # A failed build, 1, wins over something that the machine lacks, 3.
    return min((result.error.exit_code for result in results if result.error), default=0)


def _repository(typed: str | None, option: str) -> "Reference | None":
    from opbake.release.naming import repository_named

    return None if typed is None else repository_named(typed, option)


def _native_targets(matrix: "Matrix", engine: "Engine") -> "Matrix":
    """Keep the targets that the engine runs with no emulation, and say which are left out."""
    from opbake.cli.output.terminal import print_note
    from opbake.model.platforms import find_platform

    native = find_platform(engine.architecture)
    others = [target for target in matrix.targets if target.platform is not native]
    if not others:
        return matrix
    remedy = f"{engine.name} is on {native}. `--platform {others[0].platform}` builds under emulation."
    kept = matrix.on_platforms([native], f"{remedy} For a native image, add {native} under platform:.")
    print_note(f"Left out: {', '.join(target.id for target in others)}, as {remedy}")
    return kept


def _refuse_hopeless(matrix: "Matrix", required: Required, on_device: "DeviceOptions") -> None:
    """Stop before anything is built if a target cannot pass with these options."""
    from opbake.verify.judge import unreachable_without_device
    from opbake.verify.soak.runs import check_soak_configs

    for target in matrix.targets:
        unreachable = unreachable_without_device(target.ops, target.accelerator)
        if unreachable and required is Required.COMPUTED and not on_device.uses_device:
            message = f"{target.id} cannot reach `computed` without a device, because of {', '.join(unreachable)}."
            raise BadInput("bad-option", message, "Add --device on a machine with a card, or leave out --require.")
        if on_device.soak_seconds:
            check_soak_configs(target.configs)


def _require_emulation(matrix: "Matrix", options: "BuildOptions", engine: "Engine") -> None:
    """Stop before anything is built if the engine cannot run a target as these options need."""
    from opbake.host.engines.emulation import is_emulated, require_platform
    from opbake.verify.cards import refuse_emulated_card

    for target in matrix.targets:
        if options.device_options.uses_device and is_emulated(engine, target.platform.architecture):
            refuse_emulated_card(target.accelerator)
    for platform in {target.platform for target in matrix.targets}:
        require_platform(engine, platform)


def _build(
    matrix: "Matrix", options: "BuildOptions", engine: "Engine", jobs: int, cache_dir: Path | None
) -> "list[BuildResult]":
    from opbake.cli.output.builds import print_failures
    from opbake.cli.output.progress import Progress
    from opbake.guest.steps.jobs import job_count
    from opbake.host.threads import side_by_side
    from opbake.model.target import Target
    from opbake.pipeline.builder import Builder
    from opbake.pipeline.cache.store import ObjectStore
    from opbake.pipeline.runner import Pipeline

    # Two targets on one card would take each other's memory.
    at_once = 1 if options.device_options.uses_device else min(jobs, job_count(), len(matrix.targets))
    builder = Builder(engine, options.locks.settings, ObjectStore.at(cache_dir))
    # A terminal has room for only one live line.
    pipeline = Pipeline(builder, matrix.folder / "dist", options, partial(Progress, may_be_live=at_once == 1))

    def build(target: Target) -> "BuildResult":
        result = pipeline.run(target)
        print_failures(result)
        return result

    return side_by_side([partial(build, target) for target in matrix.targets], at_once)


def _append_summary(path: Path, results: "list[BuildResult]") -> None:
    from opbake.pipeline.evidence.summary import grid_markdown

    grid = grid_markdown([result.report for result in results])
    with path.open("a", encoding="utf-8") as file:
        print(grid, *(result.details_markdown() for result in results), sep="\n", file=file)
