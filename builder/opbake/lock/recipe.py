"""The part of opbake that builds an accelerator's images, as one hash that no comment changes."""

import ast
import functools
import hashlib
import io
import re
import tokenize
from pathlib import Path

import opbake
from opbake.model.accelerators import ACCELERATORS

_SOURCES = (
    *(f"model/{name}.py" for name in ("baselines", "labels", "ops", "stack", "target")),
    "lock/layers.py",
    *(f"{package}/**/*" for package in ("model/accelerators", "guest", "pipeline/render")),
)


@functools.cache
def own_recipe(accelerator: str) -> str:
    package = Path(opbake.__file__).parent
    return recipe(package, package / "containerfiles", accelerator)


@functools.cache
def recipe(package: Path, templates: Path, accelerator: str) -> str:
    def is_ours(path: Path) -> bool:
        return path.stem == accelerator or path.stem not in ACCELERATORS

    files = {path.name: path for path in templates.glob("*.j2") if is_ours(path)}
    named_in_templates = " ".join(path.read_text(encoding="utf-8") for path in files.values())
    for path in (path for pattern in _SOURCES for path in package.glob(pattern)):
        is_used = path.suffix == ".py" or (path.suffix == ".sh" and path.name in named_in_templates)
        if is_used and is_ours(path) and path.is_file():
            files[str(path.relative_to(package))] = path
    meaning = [(name, _without_comments(path)) for name, path in sorted(files.items())]
    return hashlib.sha256(repr(meaning).encode()).hexdigest()


def _without_comments(path: Path) -> list[str]:
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".py":
        lines = _python_lines(text)
    else:
        text = re.sub(r"\{#.*?#\}", "", text, flags=re.DOTALL) if path.suffix == ".j2" else text
        lines = [line for line in text.split("\n") if not re.match(r"\s*#(?!!| *syntax=)", line)]
    return [line.rstrip() for line in lines if line.strip()]


@functools.cache
def _python_lines(text: str) -> list[str]:
    """The text itself is kept, as each Python prints a syntax tree in its own way."""
    lines = text.split("\n")
    try:
        tree, tokens = ast.parse(text), list(tokenize.generate_tokens(io.StringIO(text).readline))
    except SyntaxError:
        return lines
    for row, column in (token.start for token in tokens if token.type == tokenize.COMMENT):
        lines[row - 1] = lines[row - 1][:column]
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            for row in range(node.lineno - 1, node.end_lineno or 0):
                lines[row] = ""
    return lines
