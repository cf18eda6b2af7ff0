"""The command line on a matrix of 1,000 targets."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import STACK, Figure, time_opbake, write_matrix


def large_matrix() -> Iterator[Figure]:
    yield Figure("--help", statistics.median(time_opbake("--help").seconds for _ in range(5)), "s", at_most=0.3)
    entry = STACK | {"deepspeed": [f"0.19.{patch}" for patch in range(10)]}
    with tempfile.TemporaryDirectory() as folder:
        matrix = write_matrix(Path(folder), **{f"entry{number}": entry for number in range(100)})
        for command, options, limit in (("list", [], 2), ("render", ["--output", Path(folder, "out")], 10)):
            timed = time_opbake(command, "--matrix", matrix, *options)
            yield Figure(f"{command}, 1,000 targets", timed.seconds, "s", at_most=limit)
            yield Figure(f"{command}, 1,000 targets: memory", timed.megabytes, "MB", at_most=200)
