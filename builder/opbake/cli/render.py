from pathlib import Path
from typing import Annotated

from typer import Option

from opbake.cli.options import (
    AccelOption,
    JsonOption,
    LockedOption,
    MatrixOption,
    RefreshOption,
    TargetOption,
    print_json,
    selected,
)


def run(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write the contexts.")],
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    locked: LockedOption = False,
    refresh: RefreshOption = False,
    json: JsonOption = False,
) -> None:
    """Write each target's build context, and a docker-bake.json."""
    from opbake.cli.output.terminal import print_note
    from opbake.lock import LockFolder
    from opbake.lock.format import unpinned_warning
    from opbake.pipeline.render import context_files, refresh_time
    from opbake.pipeline.render.output import bake_file, write_context
    from opbake.pipeline.team_files import team_files

    chosen, bake = selected(matrix, accel, target), output / "docker-bake.json"
    targets, locks, refreshed = chosen.targets, LockFolder.of(chosen), refresh_time() if refresh else ""
    locks.check(targets, must_be_current=locked)
    for each in targets:
        lock = locks.read_current(each)
        if lock is None and locks.path(each).exists():
            print_note(f"{locks.path(each)} is stale, so {each.id} is rendered without it; run `opbake lock`")
        for base in lock.unpinned_bases() if lock and locked else ():
            print_note(f"warning: {each.id}: {unpinned_warning(base)}")
        write_context(output / each.id, context_files(each, lock, refreshed=refreshed) | team_files(each))
    bake.write_text(bake_file(targets), encoding="utf-8")
    if json:
        contexts = [{"id": each.id, "context": str(output / each.id)} for each in targets]
        print_json({"targets": contexts, "bake": str(bake)})
    else:
        print(*(output / each.id / "Containerfile" for each in targets), bake, sep="\n")
