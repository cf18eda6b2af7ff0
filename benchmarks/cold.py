"""Compiling from an empty cache: DeepSpeed's documented recipe, the same with ninja, and opbake."""

import re
import statistics
import sys
from collections.abc import Iterator

from benchmarks import workshop
from benchmarks.common import DEFAULT_OPS, TRAINING_SET, Figure

_LIST_WHEEL = "; python3 -m zipfile --list /opt/opbake/wheel/*.whl"


def _seconds(name: str, recipe: str, ops: list[str]) -> float:
    workshop.fill_page_cache()
    seconds, printed = workshop.run(recipe + _LIST_WHEEL)
    # DeepSpeed skips an op in silence, which would flatter the recipe.
    if skipped := [op for op in ops if f"/{op}_op." not in printed]:
        raise SystemExit(f"The {name} recipe did not build {', '.join(skipped)}.")
    print(*re.findall(r"^\S+: [\d.]+ s\n", printed, re.MULTILINE), f"{name}: {seconds:.1f} s", sep="", file=sys.stderr)
    return seconds


def _compare(title: str, ops: list[str], over_documented: float, over_ninja: float) -> Iterator[Figure]:
    # A shared host changes speed within minutes, so the short recipe runs before, between and after the long ones.
    recipe, peers = workshop.opbake_recipe(ops), {}
    own_runs = [_seconds("opbake", recipe, ops)]
    for name in ("ninja", "documented"):
        peers[name] = _seconds(name, workshop.documented_recipe(ops, ninja=name == "ninja"), ops)
        yield Figure(f"{title}: {name}", peers[name], "s")
        own_runs.append(_seconds("opbake", recipe, ops))
    own = statistics.median(own_runs)
    yield Figure(f"{title}: opbake", own, "s")
    yield Figure(f"{title}: opbake, slowest run / fastest", max(own_runs) / min(own_runs), "x")
    yield Figure(f"{title}: documented / opbake", peers["documented"] / own, "x", over_documented)
    yield Figure(f"{title}: ninja / opbake", peers["ninja"] / own, "x", over_ninja)


def default_ops() -> Iterator[Figure]:
    return _compare("Default ops", DEFAULT_OPS, 7, 1)


def training_set() -> Iterator[Figure]:
    return _compare("Training set", TRAINING_SET, 6, 1.7)
