from typing import Annotated

from typer import Option

from opbake.cli.options import (
    AccelOption,
    JsonOption,
    MatrixOption,
    PlatformOption,
    PullOption,
    TargetOption,
    print_json,
    selected,
)
from opbake.model.choices import Pull


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    platform: PlatformOption = None,
    upgrade: Annotated[
        bool, Option("--upgrade", help="Upgrade every package and base image to its newest version.")
    ] = False,
    pull: PullOption = Pull.MISSING,
    json: JsonOption = False,
) -> int:
    """Pin what the matrix asks for, with hashes, in locks/<id>."""
    from opbake.cli.output.terminal import plain_console, print_error, print_note
    from opbake.host.settings import Settings
    from opbake.lock import LockFolder
    from opbake.lock.format import unpinned_warning
    from opbake.lock.resolver import Resolver, relock

    chosen, console = selected(matrix, accel, target, platform), plain_console()
    resolver = Resolver(Settings.of_machine(*chosen.targets), pull, print_note)
    locks, results = LockFolder.of(chosen), []
    for selection in chosen.targets:
        result = relock(resolver, selection, locks.read(selection), upgrade=upgrade)
        results.append(result)
        if result.error:
            print_error(result.error, f"{selection.id} was not locked")
        elif result.lock:
            locks.write(selection, result.lock)
            for warning in (*result.warnings, *map(unpinned_warning, result.lock.unpinned_bases())):
                print_note(f"warning: {selection.id}: {warning}")
            if not json:
                console.print(f"{locks.path(selection)}: {', '.join(result.describe_changes())}")
    if json:
        targets = [result.as_json() | {"lock": str(locks.path(result.target))} for result in results]
        print_json({"ok": not any(result.error for result in results), "targets": targets})
    return min((result.error.exit_code for result in results if result.error), default=0)
