import json as jsonlib
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from opbake.cli.options import AccelOption, JsonOption, MatrixOption, TargetOption, print_json, selected

if TYPE_CHECKING:
    from opbake.matrix import Matrix

_COLUMNS = ("id", "accelerator", "deepspeed", "torch", "python", "archs", "ops")


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    changed_since: Annotated[
        str | None, Option(metavar="REF", help="Only targets whose inputs changed since this git commit.")
    ] = None,
    with_lock: Annotated[
        bool, Option("--with-lock", help="Only targets that have a lock. Each other one gets a warning.")
    ] = False,
    github: Annotated[bool, Option("--github", help="Print `matrix=` and `ids=`, for $GITHUB_OUTPUT.")] = False,
    gitlab: Annotated[bool, Option("--gitlab", help="Print `IDS=` and `IDS_<accelerator>=`, as dotenv.")] = False,
    json: JsonOption = False,
) -> None:
    """Show the targets that the matrix expands to."""
    from opbake.cli.output.terminal import plain_console, print_table

    chosen, columns = selected(matrix, accel, target), list(_COLUMNS)
    targets = [found.as_json() for found in chosen.targets]
    if with_lock:
        unlocked = _warn_of_missing_locks(chosen, "::warning::" if github else "warning: ")
        targets = [row for row in targets if row["id"] not in unlocked]
    # An empty REF selects everything: before a first release, a workflow has no commit to name.
    if changed_since:
        from opbake.pipeline.changes import changed_since as changes_since

        changes = changes_since(chosen, changed_since)
        targets = [row | {"changed": changes[str(row["id"])]} for row in targets if row["id"] in changes]
        columns.append("changed")
    if json:
        print_json({"targets": targets})
    elif github:
        _print_for_github(targets)
    elif gitlab:
        _print_for_gitlab(targets)
    elif targets:
        print_table(plain_console(), columns, ([_cell(row[column]) for column in columns] for row in targets))
    elif changed_since:
        plain_console(stderr=True).print(f"No target has changed since {changed_since}.")


def _warn_of_missing_locks(matrix: "Matrix", prefix: str) -> list[str]:
    """Return the ids of the targets that have no lock, after a warning for each."""
    from opbake.lock import LockFolder

    unlocked = [target.id for target in matrix.targets if not LockFolder.of(matrix).path(target).exists()]
    for name in unlocked:
        fix = f"Merge the next bump, or run `opbake lock --target {name}` and commit."
        print(f"{prefix}{name} is left out, because it has no lock. {fix}", file=sys.stderr)
    return unlocked


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value) or "-"
    return str(value)


def _print_for_github(targets: list[dict[str, object]]) -> None:
    jobs = [{key: row[key] for key in ("id", "accelerator")} for row in targets]
    print(f"matrix={jsonlib.dumps({'include': jobs})}")
    print(f"ids={_ids(targets)}")


def _print_for_gitlab(targets: list[dict[str, object]]) -> None:
    print(f"IDS={_ids(targets)}")
    for accelerator in dict.fromkeys(row["accelerator"] for row in targets):
        print(f"IDS_{accelerator}={_ids([row for row in targets if row['accelerator'] == accelerator])}")


def _ids(targets: list[dict[str, object]]) -> str:
    return ",".join(str(row["id"]) for row in targets)
