import json as jsonlib
import sys
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from opbake.cli.options import (
    AccelOption,
    JsonOption,
    MatrixOption,
    PlatformOption,
    TargetOption,
    platforms_named,
    print_json,
    selected,
)

if TYPE_CHECKING:
    from opbake.matrix import Matrix

_COLUMNS = ("id", "accelerator", "platform", "deepspeed", "torch", "python", "archs", "ops")


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    platform: PlatformOption = None,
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
    targets = [found.as_json() for found in chosen.on_platforms(platforms_named(platform)).targets]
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
    """Return the ids of the targets that cannot be released for lack of a lock, after a warning for each."""
    from opbake.lock import LockFolder

    locks = LockFolder.of(matrix)
    unlocked = {target.release_tag: target.id for target in matrix.targets if not locks.path(target).exists()}
    left_out = [target for target in matrix.targets if target.release_tag in unlocked]
    for target in left_out:
        name = unlocked[target.release_tag] if locks.path(target).exists() else target.id
        reason = "it has no lock" if name == target.id else f"it shares its release tag with {name}, which has no lock"
        fix = f"Merge the next bump, or run `opbake lock --target {name}` and commit."
        print(f"{prefix}{target.id} is left out, because {reason}. {fix}", file=sys.stderr)
    return [target.id for target in left_out]


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value) or "-"
    return str(value)


def _print_for_github(targets: list[dict[str, object]]) -> None:
    jobs = [{key: row[key] for key in ("id", "accelerator", "platform")} for row in targets]
    print(f"matrix={jsonlib.dumps({'include': jobs})}")
    print(f"ids={_ids(targets)}")


def _print_for_gitlab(targets: list[dict[str, object]]) -> None:
    from opbake.model.platforms import find_platform

    print(f"IDS={_ids(targets)}")
    by_job = defaultdict(list)
    for row in targets:
        suffix = find_platform(str(row["platform"])).id_suffix.replace("-", "_")
        by_job[f"{row['accelerator']}{suffix}"].append(row)
    for job, rows in by_job.items():
        print(f"IDS_{job}={_ids(rows)}")


def _ids(targets: list[dict[str, object]]) -> str:
    return ",".join(str(row["id"]) for row in targets)
