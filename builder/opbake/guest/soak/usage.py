"""Counting the calls into each op, since a config is no proof that an op was used."""

from __future__ import annotations

import inspect
from collections import Counter
from typing import Any, Callable, Iterable

from ..probe.prebuilt import builder_of, forbid_jit


def count_calls(ops: Iterable[str], calls: Counter[str]) -> None:
    """Count every later call into these ops. Optimizers keep the functions that they find, so make them afterwards."""
    forbid_jit()
    for op in ops:
        module = builder_of(op).load()
        for owner in (module, *filter(inspect.isclass, vars(module).values())):
            for name in [name for name in vars(owner) if not name.startswith("_")]:
                member = getattr(owner, name)
                if callable(member) and not inspect.isclass(member):
                    setattr(owner, name, _counted(member, op, calls))


def _counted(function: Callable[..., Any], op: str, calls: Counter[str]) -> Callable[..., Any]:
    def counted(*arguments: Any, **options: Any) -> Any:
        calls[op] += 1
        return function(*arguments, **options)

    return counted
