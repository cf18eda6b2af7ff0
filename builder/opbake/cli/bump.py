from typing import Annotated

from typer import Option

from opbake.choices import Bumpable, Pull
from opbake.cli.options import AccelOption, JsonOption, MatrixOption, PullOption, TargetOption, print_json, selected
from opbake.errors import BadInput, MachineLacks


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    only: Annotated[Bumpable | None, Option(case_sensitive=False, help="Leave the other key alone.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the summary, and write nothing.")] = False,
    pull: PullOption = Pull.MISSING,
    json: JsonOption = False,
) -> None:
    """Move the matrix's DeepSpeed and torch to the newest versions that fit, and lock them."""
    from opbake.bump.planning import Plan
    from opbake.bump.summary import bump_json, bump_markdown
    from opbake.host.settings import Settings
    from opbake.matrix import PACKAGED_MATRIX, load_matrix
    from opbake.report.terminal import print_note
    from opbake.resolver.locking import Resolver
    from opbake.resolver.releases import Releases

    whole, settings = load_matrix(matrix), Settings.of_machine()
    if whole.path == PACKAGED_MATRIX:
        raise BadInput("no-matrix", "There is no matrix here to bump.", "`opbake init` writes one.")
    whole.locks.check(whole.targets, must_be_current=False)
    entries = frozenset(each.name for each in selected(matrix, accel, target).targets)
    plan = Plan(whole, entries, Resolver(settings, pull, print_note), Releases(settings), print_note)
    for key in [only] if only else Bumpable:
        plan.bump(key.value)
    unchecked = [each for each in plan.outcomes if each.unchecked]
    if any(each.pin.key == (only or Bumpable.DEEPSPEED) for each in unchecked) and not plan.relocked:
        message = f"No pin could be checked: {unchecked[0].why_not_newer}"
        raise MachineLacks("index-unavailable", message, "Check the network and the index's settings.")
    if not dry_run:
        plan.apply()
    if json:
        print_json({"ok": True, **bump_json(plan)})
    else:
        print(bump_markdown(plan), end="")
