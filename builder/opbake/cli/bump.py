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
from opbake.model.errors import BadInput, Unavailable


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    platform: PlatformOption = None,
    only: Annotated[
        str | None, Option(metavar="NAME", help="Move only this one: deepspeed, torch, or a package under pip:.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the summary, and write nothing.")] = False,
    pull: PullOption = Pull.MISSING,
    json: JsonOption = False,
) -> int:
    """Move DeepSpeed, torch and the pip: packages to the newest versions that fit, and lock them."""
    from packaging.utils import canonicalize_name

    from opbake.cli.output.bump_summary import bump_json, bump_markdown
    from opbake.cli.output.terminal import print_error, print_note
    from opbake.host.settings import Settings
    from opbake.lock import LockFolder
    from opbake.lock.bump.planning import BUMPED_KEYS, Plan, Releases
    from opbake.lock.policy import LockPolicy
    from opbake.lock.resolver import Resolver
    from opbake.matrix import load_matrix
    from opbake.model.packages import name_of
    from opbake.model.text import suggest

    whole = load_matrix(matrix)
    settings = Settings.of_machine(*whole.targets)
    whole.refuse_if_packaged("`opbake bump`")
    LockPolicy(LockFolder.of(whole), settings).refuse_unusable(whole.targets)
    targets, name = selected(matrix, accel, target, platform).targets, only and canonicalize_name(only.strip())
    pins = [one.pinned[name] for one in targets if name and name in one.pinned and name not in BUMPED_KEYS]
    if len(pins) == len(targets):
        fix = f"Run `uv lock --upgrade-package {name}`, or make that file again, and then `opbake lock`."
        raise BadInput("bad-option", f"{pins[0].source} gives the version of {name}.", fix)
    known = [*BUMPED_KEYS, *dict.fromkeys(name_of(line) for one in targets for line in one.requested_packages)]
    if name is not None and name not in known:
        raise BadInput("bad-option", f"No selected target asks for {only!r}.", suggest(name, known))
    ids = frozenset(selection.id for selection in targets)
    plan = Plan(whole, ids, Resolver(settings, pull, print_note), Releases(settings), print_note)
    for key in (key for key in BUMPED_KEYS if name in (None, key)):
        plan.bump(key)
    plan.bump_packages(name)
    if not dry_run:
        plan.apply()
    # What could move has moved, but a schedule must not take an unreadable index for "nothing new".
    error = None
    if plan.unchecked:
        fix = "Check the network and the index's settings, or leave that pin out with --only or --target."
        error = Unavailable("index-unavailable", f"Not every pin could be checked: {plan.unchecked[0]}", fix)
    if json:
        print_json({"ok": not error, **bump_json(plan), **({"error": error.as_json()} if error else {})})
    else:
        print(bump_markdown(plan), end="")
    if error:
        print_error(error)
    return error.exit_code if error else 0
