from opbake.cli.options import AccelOption, JsonOption, MatrixOption, TargetOption, print_json, selected


def run(
    matrix: MatrixOption = None, accel: AccelOption = None, target: TargetOption = None, json: JsonOption = False
) -> None:
    """Show the targets that the matrix expands to."""
    from opbake.report.terminal import plain_console, print_table

    targets = [each.as_json() for each in selected(matrix, accel, target).targets]
    if json:
        print_json({"targets": targets})
        return
    columns = ("id", "accelerator", "deepspeed", "torch", "python", "archs", "ops")
    print_table(plain_console(), columns, ([_cell(each[column]) for column in columns] for each in targets))


def _cell(value: object) -> str:
    return (",".join(value) or "-") if isinstance(value, list) else str(value)
