"""What `build` says after each target, and at the end."""

import shlex
from collections.abc import Sequence

from opbake.cli.output.causes import print_causes
from opbake.cli.output.grid import grid
from opbake.cli.output.terminal import plain_console, print_checks, print_error, print_note, print_table
from opbake.host.engines import Engine
from opbake.host.engines.command_line import SHARED_MEMORY
from opbake.model.checks import Status
from opbake.pipeline.result import BuildResult


def print_failures(result: BuildResult) -> None:
    console, name = plain_console(stderr=True), result.target.id
    checks = result.verdict.checks if result.verdict else ()
    print_checks(console, [check for check in checks if check.status in (Status.FAIL, Status.WARN)])
    if result.candidate and result.verdict and not result.verdict.ok:
        console.print(f"{name} failed its checks and was not tagged. The image is {result.candidate.id[7:19]}.")
    elif result.error:
        print_error(result.error, f"{name} failed")
    print_causes(console, result.causes)
    if result.error:
        console.print(f"  log: {result.log_file}")


def print_publishing_failures(built: Sequence[BuildResult], published: Sequence[BuildResult]) -> None:
    for before, after in zip(built, published, strict=True):
        if before.ok and after.error:
            print_error(after.error, f"{after.target.id} was not released")
    if not all(each.ok for each in published) and not any(each.release and each.release.promoted for each in published):
        print_note("Not every target passed and was uploaded, so nothing was released.")


def print_summary(results: Sequence[BuildResult], engine: Engine) -> None:
    console = plain_console()
    console.print()
    print_table(console, *grid(results))
    for result in results:
        if result.ok:
            console.print(f"\nRun {result.target.id}:\n  {_run_command(result, engine)}")


def _run_command(result: BuildResult, engine: Engine) -> str:
    flags = [*engine.run_flags(), *result.target.accelerator.run_flags(engine.name), f"--shm-size={SHARED_MEMORY}"]
    if result.seccomp_file:
        flags += map(shlex.quote, engine.aio_flags(result.seccomp_file))
    # The team's own entrypoint would take `bash` for an argument.
    command = "" if result.candidate and result.candidate.entrypoint else " bash"
    return f"{engine.name} run --rm -it {' '.join(flags)} {result.target.image}{command}"
