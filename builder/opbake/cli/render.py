from functools import partial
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
    from opbake.lock import LockFolder
    from opbake.lock.policy import LockPolicy
    from opbake.pipeline.render import plan_build, refresh_time
    from opbake.pipeline.render.output import bake_file, write_context

    chosen, bake = selected(matrix, accel, target), output / "docker-bake.json"
    locks = LockPolicy(LockFolder.of(chosen), locked)
    locks.refuse_unusable(chosen.targets)
    refreshed = refresh_time() if refresh else ""
    contexts = {}
    for one in chosen.targets:
        lock = locks.choose(one, partial(_note, one.id)).lock
        contexts[one.id] = output / one.id
        write_context(contexts[one.id], plan_build(one, lock, refreshed=refreshed).files)
    bake.write_text(bake_file(chosen.targets), encoding="utf-8")
    if json:
        listed = [{"id": name, "context": str(context)} for name, context in contexts.items()]
        print_json({"targets": listed, "bake": str(bake)})
    else:
        print(*(context / "Containerfile" for context in contexts.values()), bake, sep="\n")


def _note(target_id: str, text: str) -> None:
    from opbake.cli.output.terminal import print_note

    print_note(f"{target_id}: {text}")
