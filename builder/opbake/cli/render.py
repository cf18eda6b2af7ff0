from pathlib import Path
from typing import Annotated

from typer import Option

from opbake.cli.options import AccelOption, JsonOption, MatrixOption, TargetOption, print_json, selected


def run(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write the contexts.")],
    matrix: MatrixOption = None,
    accel: AccelOption = None,
    target: TargetOption = None,
    json: JsonOption = False,
) -> None:
    """Write each target's build context, and a docker-bake.json."""
    from opbake.render import bake_file, context_files, write_context

    targets, bake = selected(matrix, accel, target).targets, output / "docker-bake.json"
    for each in targets:
        write_context(output / each.id, context_files(each))
    bake.write_text(bake_file(targets), encoding="utf-8")
    if json:
        contexts = [{"id": each.id, "context": str(output / each.id)} for each in targets]
        print_json({"targets": contexts, "bake": str(bake)})
    else:
        print(*(output / each.id / "Containerfile" for each in targets), bake, sep="\n")
