import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_OPS = ["fused_adam", "cpu_adam"]
TRAINING_SET = ["fused_adam", "fused_lion", "fused_lamb", "cpu_adam", "cpu_lion", "cpu_adagrad", "async_io"]
STACK = {
    "accelerator": "cuda",
    "base": "debian:bookworm-slim",
    "python": "3.11",
    "torch": "2.14.1",
    "deepspeed": "0.20.3",
    "archs": ["8.0", "9.0"],
}
# Linux counts a parent's peak memory as its child's too, so the command needs a parent smaller than itself.
_MEASURE = """
import json, resource, subprocess, sys, time
started = time.monotonic()
output = subprocess.check_output(sys.argv[1:], text=True)
seconds, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({"seconds": seconds, "megabytes": usage.ru_maxrss * 1024 / 1e6, "output": output}))
"""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        verdict = ""
        if self.at_least is not None:
            verdict = f"at least {self.at_least:g}: {'met' if self.value >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            verdict = f"at most {self.at_most:g}: {'met' if self.value <= self.at_most else 'MISSED'}"
        return f"{self.name:<62}{self.value:>9.2f} {self.unit:<6}{verdict}".rstrip()


@dataclass(frozen=True)
class Timed:
    seconds: float
    megabytes: float
    output: str


def write_matrix(folder: Path, **targets: dict[str, Any]) -> Path:
    path = folder / "matrix.yaml"
    path.write_text(json.dumps({"version": 1, "targets": targets}, indent=1))
    return path


def time_opbake(*arguments: object) -> Timed:
    command = [sys.executable, "-m", "opbake", *map(str, arguments)]
    finished = subprocess.run([sys.executable, "-c", _MEASURE, *command], stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return Timed(**json.loads(finished.stdout))
