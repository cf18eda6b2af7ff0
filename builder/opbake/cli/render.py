from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from opbake.cli.options import (
    AccelOption,
    JsonOption,
    LockedOption,
    MatrixOption,
    PlatformOption,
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
    platform: PlatformOption = None,
    locked: LockedOption = False,
    refresh: RefreshOption = False,
    json: JsonOption = False,
) -> None:
    """Write each target's build context, and a docker-bake.json."""
    from opbake.cli.output.terminal import print_note
    from opbake.host.settings import Settings
    from opbake.lock import LockFolder
    from opbake.lock.machine import private_files
    from opbake.lock.policy import LockPolicy
    from opbake.pipeline.render import plan_build, refresh_time
    from opbake.pipeline.render.output import write_rendering
    from opbake.pipeline.revision import revision_of
    from opbake.pipeline.team_files import left_out_note

    def note(target_id: str, text: str) -> None:
        print_note(f"{target_id}: {text}")

    chosen = selected(matrix, accel, target, platform)
    locks = LockPolicy(LockFolder.of(chosen), Settings.of_machine(*chosen.targets), locked)
    locks.refuse_unusable(chosen.targets)
    refreshed = refresh_time() if refresh else ""
    contexts = {}
    for one in chosen.targets:
        choice = locks.choose(one, partial(note, one.id))
        if left_out := left_out_note(one):
            note(one.id, left_out)
        revision = revision_of(choice.target, partial(note, one.id))
        plan = plan_build(choice.target, choice.lock, refreshed=refreshed, revision=revision)
        contexts[one.id] = {**plan.files, **private_files(choice.target, choice.lock, locks.settings)}
    bake = write_rendering(output, contexts, {one.id: str(one.platform) for one in chosen.targets})
    if json:
        print_json({"targets": [{"id": name, "context": str(output / name)} for name in contexts], "bake": str(bake)})
    else:
        print(*(output / name / "Containerfile" for name in contexts), bake, sep="\n")
