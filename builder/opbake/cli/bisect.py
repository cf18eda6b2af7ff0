from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from opbake.cli.device_flags import DeviceOption, RanksOption, SoakOption, StallOption, device_options
from opbake.cli.options import (
    CacheOption,
    EngineOption,
    JsonOption,
    MarkdownOption,
    MatrixOption,
    PullOption,
    RequireOption,
    print_json,
    refuse_two_formats,
)
from opbake.model.choices import Pull, Required
from opbake.model.durations import parse_duration
from opbake.model.errors import BadInput, OpbakeError

if TYPE_CHECKING:
    from opbake.matrix import Matrix
    from opbake.model.target import Target


def run(
    matrix: MatrixOption = None,
    target: Annotated[
        str | None, Option(metavar="ID", help="The target that fails. Default: the matrix's only one.")
    ] = None,
    good: Annotated[str, Option(metavar="REF", help="A commit whose lock gives a sound image.")] = "HEAD",
    commands: Annotated[
        list[str] | None, Option("--run", metavar="CMD", help="A shell line that must also exit 0 in the image.")
    ] = None,
    timeout: Annotated[str, Option(metavar="TIME", help="Fail a --run command that takes longer.")] = "10m",
    require: RequireOption = Required.LOADED,
    device: DeviceOption = False,
    soak: SoakOption = None,
    ranks: RanksOption = None,
    stall: StallOption = None,
    cache_from: Annotated[
        str | None, Option(metavar="REPO", help="Reuse the layers of the releases in this repository.")
    ] = None,
    engine: EngineOption = None,
    pull: PullOption = Pull.MISSING,
    cache_dir: CacheOption = None,
    markdown: MarkdownOption = False,
    json: JsonOption = False,
) -> int:
    """Name the change between a commit's lock and the working tree's that breaks the image."""
    from opbake.bisect.bisection import Bisection
    from opbake.bisect.ends import read_ends
    from opbake.bisect.mixing import Mixer
    from opbake.cli.output.bisect_summary import bisect_json, bisect_markdown, print_answer
    from opbake.cli.output.progress import Progress
    from opbake.cli.output.terminal import print_error
    from opbake.host.engines import pick_engine
    from opbake.host.engines.emulation import require_platform
    from opbake.host.outputs import mark_output
    from opbake.host.settings import Settings
    from opbake.lock import LockFolder
    from opbake.lock.policy import LockPolicy
    from opbake.matrix import load_matrix
    from opbake.pipeline.builder import Builder
    from opbake.pipeline.cache.store import ObjectStore
    from opbake.pipeline.options import BuildOptions, Sharing
    from opbake.pipeline.runner import Pipeline
    from opbake.release.naming import repository_named

    refuse_two_formats(markdown, json)
    on_device = device_options(device, soak, ranks, stall, require)
    sharing = Sharing(() if cache_from is None else (repository_named(cache_from, "--cache-from"),))
    whole = load_matrix(matrix)
    whole.refuse_if_packaged("`opbake bisect`")
    chosen = _with_commands(_one_target(whole, target), commands or [], timeout, on_device.uses_device)
    settings, dist = Settings.of_machine(chosen), whole.folder / "dist"
    options = BuildOptions(pull, require, on_device, False, LockPolicy(LockFolder.of(whole), settings), None, sharing)

    answer, error = None, None
    with Progress("bisect") as progress, read_ends(whole, chosen, good, settings, progress.note) as ends:
        mixer = Mixer(*ends, settings)
        if not mixer.changes:
            message = f"The lock of {chosen.id} has the same pins at {good} as in the working tree."
            raise BadInput("no-changes", message, "If the bump is committed, name the commit before it with --good.")
        builder = Builder(pick_engine(engine, to_build=True), settings, ObjectStore.at(cache_dir))
        require_platform(builder.engine, chosen.platform)
        mark_output(dist / chosen.id, "*")
        pipeline = Pipeline(builder, dist, replace(options, compares_bases=mixer.moves_a_digest()), Progress)
        bisection = Bisection(mixer, pipeline, dist / chosen.id / "bisect", progress)
        try:
            answer = bisection.run()
        except OpbakeError as caught:
            error = caught

    if json:
        print_json(bisect_json(bisection, answer, error))
    elif markdown:
        print(bisect_markdown(bisection, answer, error), end="")
    elif answer:
        print_answer(bisection, answer)
    if error:
        print_error(error)
    return error.exit_code if error else 0


def _one_target(matrix: "Matrix", typed: str | None) -> "Target":
    targets = matrix.select([], [] if typed is None else [typed]).targets
    exact = [target for target in targets if target.id == typed]
    if len(exact or targets) > 1:
        ids = ", ".join(target.id for target in targets)
        raise BadInput("bad-option", "`opbake bisect` works on one target.", f"Give --target with one of: {ids}.")
    return (exact or targets)[0]


def _with_commands(target: "Target", commands: list[str], timeout: str, on_device: bool) -> "Target":
    """Add each --run command to the target's own checks."""
    from opbake.model.packages import UserCheck

    if not all(command.strip() for command in commands):
        raise BadInput(
            "bad-option", "--run is empty.", "Give it a shell line, as in --run 'python3 -c \"import peft\"'."
        )
    seconds = parse_duration("--timeout", timeout)
    checks = [UserCheck(" ".join(line.split())[:60], ("sh", "-ec", line), on_device, seconds) for line in commands]
    return replace(target, checks=(*target.checks, *checks))
