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
    """Read torch's version, and the major.minor of the toolkit that it was built for.

    From ROCm 10 on, a release and its HIP have different numbers. `toolkits` holds HIP's, which hipcc prints.
    """
    literals = read_literals(folder / "version.py")
    versions = {key: ".".join((literals.get(key) or "").split(".")[:2]) for key in ("cuda", "hip", "rocm")}
    toolkits = {kind: versions[kind] for kind in ("cuda", "hip") if versions[kind]}
    return {"version": literals["__version__"], "toolkits": toolkits, "rocm_release": versions["rocm"]}


def toolkit_releases(torch: dict[str, Any]) -> dict[str, str]:
    """Return torch's toolkits, numbered as the vendor's releases are, and so as a matrix names them."""
    releases = dict(torch["toolkits"])
    if "hip" in releases and torch["rocm_release"]:
        releases["hip"] = torch["rocm_release"]
    return releases
