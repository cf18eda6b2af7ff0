"""Reading the version files of torch and DeepSpeed, which takes no import of either."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
from pathlib import Path
from typing import Any


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def read_literals(module: Path) -> dict[str, Any]:
    literals = {}
    for node in ast.parse(module.read_text(encoding="utf-8")).body:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            name = node.targets[0] if isinstance(node, ast.Assign) else node.target
            with contextlib.suppress(ValueError):
                literals[getattr(name, "id", "")] = ast.literal_eval(node.value)
    return literals


def torch_build(folder: Path) -> dict[str, Any]:
    """torch's version, and the major.minor of the toolkit that it was built for."""
    literals = read_literals(folder / "version.py")
    toolkits = {kind: ".".join(literals[kind].split(".")[:2]) for kind in ("cuda", "hip") if literals.get(kind)}
    return {"version": literals["__version__"], "toolkits": toolkits}
