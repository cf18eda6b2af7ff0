import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from opbake.cli.options import CacheOption, JsonOption, interpreter, print_json, separate

if TYPE_CHECKING:
    from opbake.pipeline.venv.building import WheelResult


def run(
    python: Annotated[
        str, Option(metavar="PATH", help="The virtualenv, conda environment or interpreter that has your torch.")
    ],
    op: Annotated[
        list[str] | None, Option(metavar="NAME", help="An op to compile, or `all`. Default: fused_adam and cpu_adam.")
    ] = None,
    config: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Compile the ops that this training config needs.")
    ] = None,
    arch: Annotated[
        list[str] | None, Option(metavar="NAME", help="A GPU arch, such as 9.0 or gfx942. Default: the cards present.")
    ] = None,
    deepspeed: Annotated[
        str | None, Option(metavar="VERSION", help="The release. Default: the installed one, else the newest known.")
    ] = None,
    cpu_baseline: Annotated[
        str | None,
        Option(
            metavar="LEVEL", help="The oldest CPU that the ops must run on. Default: x86-64-v3, or armv8-a on arm64."
        ),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where the wheel and the build's log go.")
    ] = Path("dist/wheel"),
    install: Annotated[
        bool, Option("--install", help="If it passes, install the wheel and its missing requirements.")
    ] = False,
    cache_dir: CacheOption = None,
    json: JsonOption = False,
) -> int:
    """Compile DeepSpeed's ops for a Python environment, with no container."""
    from opbake.cli.output.progress import Progress
    from opbake.host.outputs import mark_output
    from opbake.host.settings import Settings
    from opbake.model.platforms import find_baseline
    from opbake.pipeline.cache.store import ObjectStore
    from opbake.pipeline.evidence.report import Report
    from opbake.pipeline.log import BuildLog
    from opbake.pipeline.venv.building import WheelBuilder
    from opbake.pipeline.venv.environment import Environment
    from opbake.pipeline.venv.overlay import Installer
    from opbake.pipeline.venv.request import WheelRequest

    request = WheelRequest(
        ops=tuple(separate(op)),
        configs=tuple(config or ()),
        archs=tuple(separate(arch)),
        deepspeed=deepspeed or "",
        cpu_baseline=find_baseline(cpu_baseline) if cpu_baseline else None,
    )
    settings = Settings.of_machine()
    with tempfile.TemporaryDirectory(prefix="opbake-wheel-") as scratch, Progress("wheel") as progress:
        workspace = Path(scratch).resolve()
        environment = Environment.of(interpreter(python))
        if install:
            environment.check_installable()
        target = request.target(environment)
        ops, archs = ", ".join(op.name for op in target.ops), ", ".join(target.archs) or target.accelerator.name
        progress.note(f"DeepSpeed {target.deepspeed} with {ops}, for torch {environment.torch['version']} on {archs}")
        mark_output(output, "build.log", "deepspeed-*.whl")
        with BuildLog(output / "build.log", progress, settings.redact) as log:
            builder = WheelBuilder(environment, Installer(settings), ObjectStore.at(cache_dir), workspace, log)
            result = builder.build(target, request, output, install=install)
    if json:
        wheel = str(result.wheel) if result.wheel else None
        report = Report.of_verdict(result.verdict, wheel=wheel, compile=log.compiled)
        print_json({**report.as_json(), "installed": result.installed, "target": target.as_json()})
    else:
        _print_result(result, environment.python)
    return 0 if result.verdict.ok else 1


def _print_result(result: "WheelResult", python: Path) -> None:
    from opbake.cli.output.terminal import plain_console, print_checks, print_table

    console = plain_console()
    print_checks(console, result.verdict.checks)
    console.print()
    print_table(console, ("op", "proof"), result.verdict.proof.items())
    if not result.wheel:
        console.print("\nA check failed, so no wheel was kept. The environment is unchanged.")
        return
    console.print(f"\nThe wheel passed: {result.wheel}")
    if result.installed:
        console.print(
            f"Installed {', '.join(f'{name} {version}' for name, version in sorted(result.installed.items()))}."
        )
    else:
        console.print(f"To install it into {shlex.quote(str(python))}, run this command again with --install.")
