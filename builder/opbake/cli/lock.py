from typing import Annotated

from typer import Option

from opbake.choices import Pull
from opbake.cli.options import AccelOption, JsonOption, MatrixOption, PullOption, TargetOption, print_json, selected


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    upgrade: Annotated[bool, Option("--upgrade", help="Move every package and base to its newest.")] = False,
    pull: PullOption = Pull.MISSING,
    json: JsonOption = False,
) -> int:
    """Pin what the matrix asks for, with hashes, in locks/<id>."""
    from opbake.host.settings import Settings
    from opbake.report.terminal import plain_console, print_error, print_note
    from opbake.resolver.locking import Resolver
    from opbake.resolver.relocking import relock

    chosen, console = selected(matrix, accel, target), plain_console()
    resolver = Resolver(Settings.of_machine(), pull, print_note)
    results = []
    for each in chosen.targets:
        result = relock(resolver, each, chosen.locks.read(each), upgrade=upgrade)
        results.append(result)
        if result.error:
            print_error(result.error, f"{each.id} was not locked")
        elif result.lock:
            chosen.locks.write(each, result.lock)
            if not json:
                console.print(f"{chosen.locks.path(each)}: {result.describe()}")
    if json:
        targets = [each.as_json() | {"lock": str(chosen.locks.path(each.target))} for each in results]
        print_json({"ok": not any(each.error for each in results), "targets": targets})
    return min((each.error.exit_code for each in results if each.error), default=0)
