from typing import Annotated

from typer import Option

from opbake.cli.options import AccelOption, JsonOption, MatrixOption, PullOption, TargetOption, print_json, selected
from opbake.model.choices import Bumpable, Pull
from opbake.model.errors import BadInput, Unavailable


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    only: Annotated[Bumpable | None, Option(case_sensitive=False, help="Move only this pin.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the summary, and write nothing.")] = False,
    pull: PullOption = Pull.MISSING,
    json: JsonOption = False,
) -> None:
    """Move the matrix's DeepSpeed and torch to the newest versions that fit, and lock them."""
    from opbake.cli.output.bump import bump_json, bump_markdown
    from opbake.cli.output.terminal import print_note
    from opbake.host.settings import Settings
    from opbake.lock import LockFolder
    from opbake.lock.bump.planning import Plan
    from opbake.lock.releases import Releases
    from opbake.lock.resolver import Resolver
    from opbake.matrix import PACKAGED_MATRIX, load_matrix

    whole, settings = load_matrix(matrix), Settings.of_machine()
    if whole.path == PACKAGED_MATRIX:
        raise BadInput("no-matrix", "There is no matrix here to bump.", "`opbake init` writes one.")
    LockFolder.of(whole).check(whole.targets, must_be_current=False)
    entries = frozenset(each.name for each in selected(matrix, accel, target).targets)
    plan = Plan(whole, entries, Resolver(settings, pull, print_note), Releases(settings), print_note)
    for key in [only] if only else Bumpable:
        plan.bump(key.value)
    unchecked = [each for each in plan.outcomes if each.unchecked]
    if any(each.pin.key == (only or Bumpable.DEEPSPEED) for each in unchecked) and not plan.relocked:
        message = f"No pin could be checked: {unchecked[0].why_not_newer}"
        raise Unavailable("index-unavailable", message, "Check the network and the index's settings.")
    if not dry_run:
        plan.apply()
    if json:
        print_json({"ok": True, **bump_json(plan)})
    else:
        print(bump_markdown(plan), end="")
