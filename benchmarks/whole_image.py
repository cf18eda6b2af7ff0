"""Whole images from an empty store and an empty object cache."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import STACK, Figure, time_opbake, write_matrix
from benchmarks.stores import empty_store, registry_with_base
from opbake.guest import steps
from opbake.host.engines import ENGINES
from opbake.host.settings import Settings
from opbake.host.settings.secrets import mounted_secrets
from opbake.pipeline.render.team_steps import SECRET_MOUNTS

# The peer reaches the package index in the same way as opbake.
_ONLINE = f"RUN {' '.join(SECRET_MOUNTS)} . /opt/step.sh &&"


def _by_hand(base: str) -> tuple[float, float]:
    """The seconds until the torch stage is done, and until the end."""
    text = Path(__file__).with_name("handwritten.Containerfile").read_text()
    with tempfile.TemporaryDirectory() as folder, mounted_secrets(Settings.of_machine()) as secrets, empty_store():
        Path(folder, "Containerfile").write_text(
            text.replace("@ONLINE@", _ONLINE).replace("ARG BASE", f"ARG BASE={base}")
        )
        shutil.copy(Path(steps.__file__).with_name("step.sh"), folder)
        engine, started = ENGINES["podman"](), time.monotonic()
        lines: list[tuple[float, str]] = []
        if not (
            engine.pull(base).ok
            and engine.build(Path(folder), secrets, lambda line: lines.append((time.monotonic() - started, line)))
        ):
            raise SystemExit("\n".join(line for _, line in lines[-40:]))
        return next(seconds for seconds, line in lines if line.endswith(" AS build")), time.monotonic() - started


def _by_opbake(targets: dict[str, dict[str, object]], *options: str) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder, empty_store():
        common = ["--matrix", write_matrix(Path(folder), **targets), "--pull", "missing"]
        time_opbake("lock", *common)
        timed = time_opbake("build", *common, "--cache-dir", Path(folder, "cache"), "--json", *options)
        return timed.seconds, timed.output


def cold_cuda() -> Iterator[Figure]:
    with registry_with_base() as registry:
        seconds, output = _by_opbake({"benchmark": {**STACK, "base": f"{registry}/base:12"}})
        layers = json.loads(output)["targets"][0]["contents"]["layers"]
        yield Figure("CUDA image: largest layer", max(layer["size_bytes"] for layer in layers) / 1e9, "GB", at_most=2)
        yield Figure("CUDA image: opbake, with proof", seconds, "s")
        torch_stage, by_hand = _by_hand(f"{registry}/base:12")
        yield Figure("CUDA image: by hand, its torch stage alone", torch_stage, "s")
        yield Figure("CUDA image: by hand, without proof", by_hand, "s")
        yield Figure("CUDA image: by hand / opbake", by_hand / seconds, "x", 2)


def four_targets() -> Iterator[Figure]:
    with registry_with_base() as registry:
        cpu = {"accelerator": "cpu", "base": f"{registry}/base:12", "python": "3.11", "torch": "2.13.0"}
        releases = ("0.19.8", "0.19.9", "0.20.2", "0.20.3")
        targets: dict[str, dict[str, object]] = {f"ds-{number}": {**cpu, "deepspeed": number} for number in releases}
        in_turn, at_once = (_by_opbake(targets, "--jobs", jobs)[0] for jobs in ("1", "4"))
        yield Figure("Four CPU targets: one after another", in_turn, "s")
        yield Figure("Four CPU targets: --jobs 4", at_once, "s")
        yield Figure("Four CPU targets: one after another / --jobs 4", in_turn / at_once, "x", 1)
