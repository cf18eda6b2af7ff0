"""Compiling from an empty cache: DeepSpeed's documented recipe, the same with ninja, and opbake."""

import re
import sys
from collections.abc import Iterator

from benchmarks import workshop
from benchmarks.common import DEFAULT_OPS, TRAINING_SET, Figure

_LIST_WHEEL = "; python3 -m zipfile --list /opt/opbake/wheel/*.whl"
# Without this, the first recipe would read torch and the compilers from disk, and the others from memory.
_FILL_PAGE_CACHE = "find /opt/opbake /usr -type f -exec cat {} + > /dev/null"


def _compare(title: str, ops: list[str], over_documented: float, over_ninja: float) -> Iterator[Figure]:
    recipes = {
        "opbake": workshop.opbake_recipe(ops),
        "ninja": workshop.documented_recipe(ops, ninja=True),
        "documented": workshop.documented_recipe(ops, ninja=False),
    }
    seconds = {}
    for name, recipe in recipes.items():
        workshop.run(_FILL_PAGE_CACHE)
        seconds[name], printed = workshop.run(recipe + _LIST_WHEEL)
        # DeepSpeed skips an op in silence, which would flatter the recipe.
        if skipped := [op for op in ops if f"/{op}_op." not in printed]:
            raise SystemExit(f"The {name} recipe did not build {', '.join(skipped)}.")
        print(*re.findall(r"^\S+: [\d.]+ s\n", printed, re.MULTILINE), sep="", end="", file=sys.stderr)
        yield Figure(f"{title}: {name}", seconds[name], "s")
    yield Figure(f"{title}: documented / opbake", seconds["documented"] / seconds["opbake"], "x", over_documented)
    yield Figure(f"{title}: ninja / opbake", seconds["ninja"] / seconds["opbake"], "x", over_ninja)


def default_ops() -> Iterator[Figure]:
    return _compare("Default ops", DEFAULT_OPS, 4.5, 1)


def training_set() -> Iterator[Figure]:
    return _compare("Training set", TRAINING_SET, 6, 1.7)
