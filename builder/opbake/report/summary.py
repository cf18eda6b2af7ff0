"""What `build` says after each target, and at the end."""

import shlex
from collections.abc import Sequence

from opbake.build.result import BuildResult
from opbake.engines import Engine
from opbake.report.progress import clock
from opbake.report.terminal import plain_console, print_checks, print_error, print_table
from opbake.verify.verdict import Status


def print_trouble(result: BuildResult) -> None:
    console, name = plain_console(stderr=True), result.target.id
    checks = result.verdict.checks if result.verdict else ()
    print_checks(console, [check for check in checks if check.status in (Status.FAIL, Status.WARN)])
    if result.candidate and result.verdict and not result.verdict.ok:
        console.print(f"{name} failed its checks and was not tagged. The image is {result.candidate.id[7:19]}.")
    elif result.error:
        print_error(result.error, f"{name} failed")
    if result.error:
        console.print(f"  log: {result.log_file}")


def print_summary(results: Sequence[BuildResult], engine: Engine) -> None:
    console = plain_console()
    ops = list(dict.fromkeys(op for result in results for op in result.proof))
    rows = (
        [
            result.target.id,
            *(result.proof.get(op, "-") for op in ops),
            f"{result.candidate.size / 1e9:.2f} GB" if result.candidate else "-",
            clock(result.seconds),
            result.target.image if result.ok else "failed",
        ]
        for result in results
    )
    console.print()
    print_table(console, ["target", *ops, "size", "time", "image"], rows)
    for result in results:
        if result.ok:
            console.print(f"\nRun {result.target.id}:\n  {_run_command(result, engine)}")


def _run_command(result: BuildResult, engine: Engine) -> str:
    flags = [*engine.run_flags(), *result.target.accelerator.run_flags(engine.name), "--shm-size=8g"]
    if result.seccomp_file and engine.aio_profile:
        flags.append(shlex.quote(f"--security-opt=seccomp={result.seccomp_file}"))
    return f"{engine.name} run --rm -it {' '.join(flags)} {result.target.image} bash"
