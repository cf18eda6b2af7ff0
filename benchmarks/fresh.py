"""Releases of a CPU image as CI makes them: each on an empty store, with only the object cache restored."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import STACK, Figure, time_opbake, write_matrix
from benchmarks.stores import empty_store, registry_with_base, served_layers

_CPU = {"accelerator": "cpu", "python": "3.11", "torch": "2.13.0"}


@dataclass(frozen=True)
class _Release:
    seconds: float
    served: dict[str, int]
    python_layers: dict[str, str]
    """The digest of each, by its step."""

    def megabytes_after(self, earlier: "_Release") -> float:
        return sum(size for digest, size in self.served.items() if digest not in earlier.served) / 1e6


def _python_layers(image: str) -> dict[str, str]:
    (details,) = json.loads(subprocess.check_output(["podman", "image", "inspect", image]))
    steps = (step.get("created_by", "") for step in details["History"] if not step.get("empty_layer"))
    layers = zip(steps, details["RootFS"]["Layers"], strict=True)
    return {step.rpartition("/")[2]: digest for step, digest in layers if "guest.steps.install" in step}


def releases() -> Iterator[Figure]:
    with registry_with_base() as registry, tempfile.TemporaryDirectory() as folder:

        def release(deepspeed: str, tabulate: str, repository: str = "release") -> _Release:
            keys = {"base": f"{registry}/base:12", "deepspeed": deepspeed, "pip": [f"tabulate=={tabulate}", "pandas"]}
            common = ["--matrix", write_matrix(Path(folder), benchmark=_CPU | keys), "--pull", "missing"]
            time_opbake("lock", *common)
            push = ["--locked", "--push", f"{registry}/{repository}", "--cache-dir", Path(folder, "cache")]
            with empty_store():
                seconds = time_opbake("build", *common, *push).seconds
                layers = _python_layers("localhost/opbake:benchmark")
            return _Release(seconds, served_layers(f"{registry}/{repository}:benchmark"), layers)

        first = release("0.20.2", "0.8.10")
        yield Figure("First release: time", first.seconds, "s")
        yield Figure("First release: to pull", sum(first.served.values()) / 1e6, "MB")
        bump = release("0.20.3", "0.8.10")
        yield Figure("DeepSpeed bump: time", bump.seconds, "s")
        yield Figure("DeepSpeed bump: time / first release", bump.seconds / first.seconds, "x", at_most=0.33)
        yield Figure("DeepSpeed bump: to pull", bump.megabytes_after(first), "MB", at_most=12)
        package = release("0.20.3", "0.9.0")
        yield Figure("One package bumped: to pull", package.megabytes_after(bump), "MB")
        yield Figure("One package bumped: Python layers that differ", _differing(package, bump), "", at_most=1)
        again = release("0.20.3", "0.9.0", "unrelated")
        yield Figure("One lock, no shared cache: Python layers", len(again.python_layers), "")
        yield Figure("One lock, no shared cache: those that differ", _differing(again, package), "", at_most=0)


def releases_with_an_extension() -> Iterator[Figure]:
    with registry_with_base() as registry, tempfile.TemporaryDirectory() as folder:

        def release(deepspeed: str) -> float:
            keys = {"base": f"{registry}/base:12", "deepspeed": deepspeed, "extensions": ["causal-conv1d==1.7.0"]}
            common = ["--matrix", write_matrix(Path(folder), benchmark=STACK | keys), "--pull", "missing"]
            time_opbake("lock", *common)
            push = ["--locked", "--push", f"{registry}/release", "--cache-dir", Path(folder, "cache")]
            with empty_store():
                return time_opbake("build", *common, *push).seconds

        first = release("0.20.2")
        yield Figure("With causal-conv1d, first release", first, "s")
        bump = release("0.20.3")
        yield Figure("With causal-conv1d, DeepSpeed bump", bump, "s")
        yield Figure("With causal-conv1d, bump / first release", bump / first, "x", at_most=0.25)
        compiles = Path(folder, "dist/benchmark/build.log").read_text().count("compiling causal-conv1d")
        yield Figure("With causal-conv1d, times that the bump compiled it", compiles, "", at_most=0)


def _differing(one: _Release, other: _Release) -> int:
    return len(one.python_layers.items() - other.python_layers.items())
