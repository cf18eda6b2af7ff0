"""What `build` says after each target, and at the end."""

import shlex
from collections.abc import Sequence

from opbake.cli.output.causes import print_causes
from opbake.cli.output.terminal import plain_console, print_checks, print_error, print_note, print_table
from opbake.host.engines import SHARED_MEMORY, Engine
from opbake.model.checks import Status
from opbake.pipeline.evidence.folder import LOG
from opbake.pipeline.evidence.summary import grid
from opbake.pipeline.result import BuildResult


def print_failures(result: BuildResult) -> None:
    console, name = plain_console(stderr=True), result.target.id
    print_checks(console, [check for check in result.report.checks if check.status in (Status.FAIL, Status.WARN)])
    if result.image and result.failed_a_check:
        console.print(f"{name} failed its checks and was not tagged. The image is {result.image.id[7:19]}.")
    elif result.error:
        print_error(result.error, f"{name} failed")
    print_causes(console, result.causes)
    if result.error:
        console.print(f"  log: {result.evidence.path / LOG}")


def print_publishing_failures(built: Sequence[BuildResult], published: Sequence[BuildResult]) -> None:
    for before, after in zip(built, published, strict=True):
        if before.ok and after.error:
            print_error(after.error, f"{after.target.id} was not released")
    releases = [result.report.release for result in published if result.report.release]
    if not all(result.ok for result in published) and not any(release.promoted for release in releases):
        print_note("Not every target passed and was uploaded, so nothing was released.")
    waiting = {release.tag: release.platforms for release in releases if release.platforms and not release.promoted}
    for tag, platforms in waiting.items():
        print_note(
            f"The tag {tag} has not moved. `opbake promote` moves it, given reports for {' and '.join(platforms)}."
        )


def print_summary(results: Sequence[BuildResult], engine: Engine) -> None:
    console = plain_console()
    console.print()
    print_table(console, *grid([result.report for result in results]))
    for result in results:
        if not result.ok:
            continue
        console.print(f"\nRun {result.target.id}:\n  {_run_command(result, engine)}")
        if result.report.sif:
            words = ["apptainer", "shell", *result.target.accelerator.apptainer_flags, str(result.evidence.sif_file)]
            console.print(f"  {shlex.join(words)}")
        release = result.report.release
        if release:
            console.print(f"Its fixed tag is {release.fixed_name}")
        if release and release.index:
            console.print(f"That of both platforms is {release.repository}:{release.index}")
        if result.report.emulated:
            console.print(f"It is for {result.target.platform}, and was verified under emulation.")
        if result.report.oldest_driver:
            console.print(f"It needs driver {result.report.oldest_driver} or later.")


def _run_command(result: BuildResult, engine: Engine) -> str:
    flags = [*engine.run_flags(), *result.target.accelerator.run_flags(engine.name), f"--shm-size={SHARED_MEMORY}"]
    # The team's own entrypoint would take `bash` for an argument.
    command = "" if result.image and result.image.entrypoint else " bash"
    return f"{engine.name} run --rm -it {' '.join(flags)} {result.target.image}{command}"
