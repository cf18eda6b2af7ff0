from typing import Annotated

from typer import Option

from opbake.cli.options import EngineOption, JsonOption, interpreter, print_json
from opbake.errors import MachineLacks


def run(
    python: Annotated[
        str, Option(metavar="PATH", help="The virtualenv or interpreter whose torch to match.")
    ] = "python3",
    engine: EngineOption = None,
    json: JsonOption = False,
) -> int:
    """Check this machine: engine, disk, devices and toolkits. It changes nothing."""
    from opbake.doctor import diagnose
    from opbake.report.terminal import plain_console, print_checks

    diagnosis = diagnose(engine, str(interpreter(python)))
    if json:
        print_json(diagnosis.as_json())
    else:
        console = plain_console()
        print_checks(console, diagnosis.checks)
        if exports := diagnosis.toolchain.export_lines():
            console.print("\nTo compile DeepSpeed's ops on this machine:\n", *exports, sep="\n")
    return 0 if diagnosis.ok else MachineLacks.exit_code
