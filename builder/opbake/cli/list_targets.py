import json as jsonlib
from typing import Annotated

from typer import Option

from opbake.cli.options import AccelOption, JsonOption, MatrixOption, TargetOption, print_json, selected
from opbake.model.errors import BadInput

_COLUMNS = ("id", "accelerator", "deepspeed", "torch", "python", "archs", "ops")
_MAX_GITHUB_JOBS = 256


def run(
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    changed_since: Annotated[
        str | None, Option(metavar="REF", help="Only targets whose inputs changed since this git commit.")
    ] = None,
    github: Annotated[bool, Option("--github", help="Print `matrix=` and `ids=`, for $GITHUB_OUTPUT.")] = False,
    json: JsonOption = False,
) -> None:
    """Show the targets that the matrix expands to."""
    from opbake.cli.output.terminal import plain_console, print_table

    chosen, columns = selected(matrix, accel, target), list(_COLUMNS)
    targets = [found.as_json() for found in chosen.targets]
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
    elif targets:
        print_table(plain_console(), columns, ([_cell(row[column]) for column in columns] for row in targets))
    else:
        plain_console(stderr=True).print(f"No target has changed since {changed_since}.")


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value) or "-"
    return str(value)


def _print_for_github(targets: list[dict[str, object]]) -> None:
    if len(targets) > _MAX_GITHUB_JOBS:
        message = f"{len(targets)} targets are selected, and GitHub runs at most {_MAX_GITHUB_JOBS} jobs in a matrix."
        raise BadInput("too-many-targets", message, "Split them over several jobs with --accel or --target.")
    jobs = [{key: row[key] for key in ("id", "accelerator")} for row in targets]
    print(f"matrix={jsonlib.dumps({'include': jobs})}")
    print(f"ids={','.join(str(row['id']) for row in targets)}")
