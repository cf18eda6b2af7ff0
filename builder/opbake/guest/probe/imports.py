"""Which of its modules a package needs, read from its source. Nothing is imported."""

from __future__ import annotations

import ast
import functools
import re
from pathlib import Path
from typing import Iterable, Iterator

from ..protocol import canonical_name
from .distributions import Distribution

_NOT_FOR_IMPORT = re.compile(r"tests?|docs?|examples?|samples?|benchmarks?|setup|conftest")
_GENERIC = re.compile(r"_.*|utils?|common|helpers?|configs?|models?|data|src|lib|scripts|tools|build|testing")


def parse(path: Path) -> ast.Module:
    """Parse a source file. One that cannot be parsed counts as empty."""
    try:
        return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.parse("")


def names_defined(path: Path) -> set[str]:
    """List the names that a source file defines, assigns or imports."""
    names = set()
    for node in ast.walk(parse(path)):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _is_import(function: ast.expr) -> bool:
    return getattr(function, "attr", getattr(function, "id", "")) in ("import_module", "__import__")


def _references(module: str, path: Path) -> Iterator[str]:
    """Yield the dotted names that a file imports, and those that it takes from the modules that it imports."""
    nodes = list(ast.walk(parse(path)))
    package = module.split(".") if path.name == "__init__.py" else module.split(".")[:-1]
    bound = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            for alias in node.names:
                top = alias.name.partition(".")[0]
                bound[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            origin = ".".join(filter(None, [*start, node.module]))
            yield from (f"{origin}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and _is_import(node.func):
            yield from (str(name.value) for name in node.args[:1] if isinstance(name, ast.Constant))
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in bound:
            yield f"{bound[node.value.id]}.{node.attr}"


def is_within(name: str, module: str) -> bool:
    return f"{name}.".startswith(f"{module}.")


def is_for_import(module: str) -> bool:
    return not any(map(_NOT_FOR_IMPORT.fullmatch, module.split(".")))


@functools.lru_cache(maxsize=None)
def main_modules(package: Distribution) -> set[str]:
    """Name the top-level modules that a package is installed for, as against those that it merely brings along."""
    tops = set(filter(is_for_import, (module.partition(".")[0] for module in package.modules)))
    specific = {top for top in tops if not _GENERIC.fullmatch(top)}
    name = canonical_name(package.metadata["Name"])
    return {top for top in specific if canonical_name(top) in name} or specific or tops


@functools.lru_cache(maxsize=None)
def taken_from(package: Distribution, top: str) -> set[str]:
    """List the dotted names under a top-level module that a package's own code or commands reach."""
    mention = re.compile(rb"""(?:import|from|["',])\s*%b\b""" % re.escape(top.encode()))
    own = [module for module in package.modules if module.partition(".")[0] in main_modules(package)]
    pending = {module for module in filter(is_for_import, own) if _matches(mention, package.modules[module])}
    taken = {name for name in package.entry_points if is_within(name, top)}
    read: set[str] = set()
    while True:
        pending |= {module for module in _with_parents(taken) if module in package.modules} - read
        if not pending:
            return taken
        for module in pending:
            taken |= {name for name in _references(module, package.modules[module]) if is_within(name, top)}
        read |= pending
        pending = set()


def _matches(pattern: re.Pattern[bytes], path: Path) -> bool:
    try:
        return path.suffix == ".py" and bool(pattern.search(path.read_bytes()))
    except OSError:
        return False


def _with_parents(names: Iterable[str]) -> set[str]:
    return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}
