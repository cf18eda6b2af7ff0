from pathlib import Path

from opbake.cli.options import JsonOption, MatrixOption, print_json
from opbake.model.errors import BadInput


def run(matrix: MatrixOption = None, json: JsonOption = False) -> None:
    """Write a starter matrix."""
    from opbake.matrix import PACKAGED_MATRIX, own_matrix

    path = matrix or own_matrix() or Path("matrix.yaml")
    if path.exists():
        raise BadInput("file-exists", f"{path} already exists.", "Edit it, or name another file with --matrix.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(PACKAGED_MATRIX.read_bytes())
    if json:
        print_json({"matrix": str(path)})
    else:
        print(f"Wrote {path}. `opbake list` shows its targets.")
