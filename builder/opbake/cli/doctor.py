from typing import Annotated

from typer import Option

from opbake.cli.options import EngineOption, JsonOption, interpreter, print_json
from opbake.model.errors import Unavailable


def run(
    python: Annotated[
        str, Option(metavar="PATH", help="Look for a toolkit that matches the torch of this Python.")
    ] = "python3",
    engine: EngineOption = None,
    json: JsonOption = False,
) -> int:
    """Check this machine: engine, disk, devices and toolkits. It changes nothing."""
    from opbake.cli.output.terminal import plain_console, print_checks
    from opbake.explain.doctor import diagnose

    diagnosis = diagnose(engine, str(interpreter(python)))
    if json:
        print_json(diagnosis.as_json())
    else:
        console = plain_console()
        print_checks(console, diagnosis.checks)
        if command := diagnosis.toolchain.wheel_command:
            console.print(f"\nTo compile DeepSpeed's ops for this Python and install them:\n\n{command}")
        if exports := diagnosis.toolchain.export_lines():
            console.print("\nTo let DeepSpeed compile its ops itself:\n", *exports, sep="\n")
    return 0 if diagnosis.ok else Unavailable.exit_code
