"""`opbake bisect` on the finetune example. 20 public packages move, and Werkzeug 3 breaks Flask 2.2.2."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure, time_opbake
from opbake.guest.protocol import COMPILED_MARK, STAGE_MARK

EXAMPLE = Path(__file__).parents[1] / "examples/finetune"
MOVED = {
    "attrs": ("23.1.0", "23.2.0"),
    "blinker": ("1.6.2", "1.7.0"),
    "cachetools": ("5.3.1", "5.3.3"),
    "cloudpickle": ("2.2.1", "3.0.0"),
    "colorama": ("0.4.5", "0.4.6"),
    "decorator": ("5.1.0", "5.1.1"),
    "dill": ("0.3.7", "0.3.8"),
    "humanize": ("4.8.0", "4.9.0"),
    "itsdangerous": ("2.1.2", "2.2.0"),
    "jmespath": ("1.0.0", "1.0.1"),
    "more-itertools": ("10.1.0", "10.2.0"),
    "platformdirs": ("4.1.0", "4.2.0"),
    "pyparsing": ("3.1.1", "3.1.2"),
    "six": ("1.16.0", "1.17.0"),
    "tabulate": ("0.8.10", "0.9.0"),
    "tenacity": ("8.2.2", "8.2.3"),
    "termcolor": ("2.3.0", "2.4.0"),
    "toolz": ("0.12.0", "0.12.1"),
    "werkzeug": ("2.3.8", "3.0.0"),
    "zipp": ("3.17.0", "3.18.1"),
}


def _bumped_example(folder: Path) -> list[str]:
    """Commit the example with the earlier releases, and lock the later ones. Return the options that select it."""
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("dist", "locks", "uv.lock"))
    matrix = folder / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("pip: [", "pip: [flask==2.2.2, -r moved.txt, "))
    options = [f"--matrix={matrix}", "--target=finetune-cpu"]

    def lock(end: int) -> None:
        (folder / "moved.txt").write_text("".join(f"{name}=={MOVED[name][end]}\n" for name in MOVED))
        time_opbake("lock", *options)

    lock(0)
    git = ["git", "-C", str(folder), "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Lock the earlier releases"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    lock(1)
    return options


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def one_among_twenty() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        options = _bumped_example(Path(scratch, "finetune"))
        before = _cpu_seconds()
        timed = time_opbake("bisect", *options, "--json")
        found = json.loads(timed.output)
        if [culprit["name"] for culprit in found["culprits"]] != ["werkzeug"]:
            raise SystemExit(f"The culprit is werkzeug, and bisect found {found['culprits']}.")
        # The first build is the good end, which an empty store has to build from the start.
        logs = [Path(trial["log"]).read_text() for trial in found["trials"][1:]]
        installed = sum(f"{STAGE_MARK}installing torch" in log for log in logs)
        yield Figure("Bisect: changes", len(found["changes"]), "")
        yield Figure("Bisect: builds, with the two ends", found["steps"], "", at_most=8)
        yield Figure("Bisect: builds after the first that installed torch", installed, "", at_most=0)
        compiled = sum(COMPILED_MARK in log for log in logs)
        yield Figure("Bisect: builds after the first that ran a compile step", compiled, "", at_most=0)
        yield Figure("Bisect: time", timed.seconds, "s")
        # The containers of the checks are the engine's children, and not this process's.
        yield Figure("Bisect: CPU time, without the checks' containers", _cpu_seconds() - before, "s")
