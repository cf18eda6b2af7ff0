"""Whole locked builds, one after another, as CI meets them: a bump, no change, and one more op."""

import gzip
import json
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.common import DEFAULT_OPS, STACK, Figure, time_opbake, write_matrix
from opbake.host.engines import pick_engine


def _layers(engine: str, image: str) -> list[str]:
    command = [engine, "image", "inspect", "--format={{json .RootFS.Layers}}", image]
    return list(json.loads(subprocess.check_output(command)))


def _pulled_megabytes(engine: str, before: str, after: str) -> float:
    """The layers that only `after` has, gzipped as a registry would serve them."""
    known = _layers(engine, before)
    new = {index for index, layer in enumerate(_layers(engine, after)) if layer not in known}
    sizes, manifest = {}, []
    with (
        subprocess.Popen([engine, "save", after], stdout=subprocess.PIPE) as save,
        tarfile.open(fileobj=save.stdout, mode="r|") as archive,
    ):
        for member in archive:
            content = archive.extractfile(member) if member.isfile() and member.size < 100e6 else None
            data = content.read() if content else None
            sizes[member.name] = len(gzip.compress(data, 6)) if data else member.size
            if data and member.name == "manifest.json":
                manifest = json.loads(data)[0]["Layers"]
    return sum(sizes[manifest[index]] for index in new) / 1e6


def rebuilds() -> Iterator[Figure]:
    engine = pick_engine().name
    # Left from an earlier run, these layers would spare the compile step that is being measured.
    stale = ["image", "prune", "--force", "--filter=label=opbake.stage=compile"]
    subprocess.run([engine, *(stale if engine == "podman" else ["builder", "prune", "--force"])], capture_output=True)
    with tempfile.TemporaryDirectory() as folder:

        def build(*, relock: bool = True, **keys: object) -> tuple[float, dict[str, Any]]:
            matrix = write_matrix(Path(folder), benchmark=STACK | keys)
            if relock:
                time_opbake("lock", "--matrix", matrix)
            timed = time_opbake("build", "--matrix", matrix, "--cache-dir", Path(folder, "cache"), "--json")
            return timed.seconds, json.loads(timed.output)["targets"][0]

        _, old = build(deepspeed="0.20.2")
        seconds, new = build()
        yield Figure(
            "Bump to 0.20.3: files compiled", new["compile"]["files"] - new["compile"]["cached"], "", at_most=0
        )
        yield Figure("Bump to 0.20.3: compile step", new["compile"]["seconds"], "s")
        yield Figure("Bump to 0.20.3: whole build", seconds, "s", at_most=120)
        yield Figure("Nothing changed: whole build", build(relock=False)[0], "s", at_most=3)
        yield Figure("Verifying the two ops", time_opbake("verify", new["image"]).seconds, "s", at_most=30)
        added = build(ops=[*DEFAULT_OPS, "cpu_adagrad"])[1]["compile"]
        yield Figure("cpu_adagrad, one file, added: files compiled", added["files"] - added["cached"], "", at_most=1)
        pulled = _pulled_megabytes(engine, old["image_id"], new["image_id"])
        yield Figure("Bump to 0.20.3: layers to pull", pulled, "MB", at_most=25)
