"""Two compiles from an empty cache, in two containers, compared byte for byte."""

from collections.abc import Iterator

from benchmarks import workshop
from benchmarks.common import DEFAULT_OPS, Figure


def same_wheel() -> Iterator[Figure]:
    script = f"{workshop.opbake_recipe(DEFAULT_OPS)}; sha256sum /opt/opbake/wheel/*.whl"
    hashes = {workshop.run(script)[1].splitlines()[-1] for _ in range(2)}
    yield Figure("Two cold compiles: different wheels", len(hashes), "", at_most=1)
