import json as jsonlib

from opbake.cli.options import JsonOption, print_json


def run(json: JsonOption = False) -> None:
    """Print the matrix's JSON Schema, for editors."""
    from opbake.matrix.json_schema import matrix_schema

    if json:
        print_json(matrix_schema())
    else:
        print(jsonlib.dumps(matrix_schema(), indent=2))
