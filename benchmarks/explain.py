"""`opbake explain` on logs of a gigabyte, each with its root cause on the last line."""

import gzip
import json
import random
import resource
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.common import Figure, time_opbake

LOG_BYTES = 10**9
ROOT = "[rank5]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"

# A line's placeholders are filled anew each time, so that no two lines are the same.
HEALTHY = (
    "[2026-01-09 10:{n:02}:07,114] [INFO] [logging.py:107:log_dist] [Rank 0] step={big}, skipped=0, lr=[2e-05]\n",
    "{{'loss': 1.{big}, 'grad_norm': 0.{n}, 'learning_rate': 1.9e-05, 'epoch': 0.{n}}}\n",
    "node{n}:{big}:{big} [{rank}] NCCL INFO AllGather: opCount {big:x} sendbuff 0x7f{big:x} count 4096 datatype 9\n",
    " [WARNING]  async_io requires the dev libaio .so object and headers but these were not found.\n",
    "\x1b[32m {n}%|\u2588\u2588\u258c       | {big}/999999999 [04:{n:02}<12:40,  1.{n}it/s]\x1b[0m\r",
    "[rank{rank}]: UserWarning: CUDA memory is fragmented; no error, the file cache for device {rank} is in use\n",
)
FAILING = (
    "[rank{rank}]:[E109 ProcessGroupNCCL.cpp:632] [Rank {rank}] Watchdog caught collective operation timeout: "
    "WorkNCCL(SeqNum={big}, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 6000{n} milliseconds before timing out.\n",
    "[rank{rank}]: RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.{n}]:{big}\n",
    "[rank{rank}]: torch.distributed.DistBackendError: NCCL communicator was aborted on rank {rank}.\n",
    "[rank{rank}]: ValueError: batch {big} is empty\n",
    "[10:{n:02}:44.{big}][PT_BRIDGE ][error][tid:{big:X}] Crash. signal : 15 Terminated. Severity: low\n",
    "terminate called after throwing an instance of 'c10::DistBackendError'\n",
    "[launch.py:325:sigkill_handler] ['python', 'train.py', '--local_rank={rank}'] exits with return code = -6\n",
    "ninja: build stopped: subcommand failed.\n",
)
CASES: dict[str, tuple[tuple[str, ...], Callable[[str], bytes]]] = {
    "training output": (HEALTHY, str.encode),
    "an error on every line": (FAILING, str.encode),
    "one line": (HEALTHY + FAILING, lambda text: text.replace("\n", " ").replace("\r", " ").encode()),
    "UTF-16": (HEALTHY, lambda text: text.encode("utf-16-le")),
    "gzip": (HEALTHY, lambda text: gzip.compress(text.encode())),
}


def large_logs() -> Iterator[Figure]:
    for name, (lines, encode) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "train.log")
            _write(log, _filled(lines), encode)
            before = _processor_seconds()
            timed = time_opbake("explain", log, "--json")
        if "device-out-of-memory" not in [cause["id"] for cause in json.loads(timed.output)["causes"][:1]]:
            raise SystemExit(f"explain missed the root cause in: {name}")
        yield Figure(f"explain, 1 GB, {name}", timed.seconds, "s", at_most=60)
        yield Figure(f"explain, 1 GB, {name}: processor time", _processor_seconds() - before, "s")
        yield Figure(f"explain, 1 GB, {name}: memory", timed.megabytes, "MB", at_most=100)


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _filled(lines: tuple[str, ...]) -> str:
    pick = random.Random(0)
    return "".join(
        pick.choice(lines).format(n=pick.randrange(60), rank=pick.randrange(8), big=pick.randrange(10**9))
        for _ in range(10_000)
    )


def _write(log: Path, text: str, encode: Callable[[str], bytes]) -> None:
    """The size is that of the text in UTF-8, whatever form it is saved in."""
    piece = encode(text)
    with log.open("wb") as file:
        for _ in range(LOG_BYTES // len(text.encode()) + 1):
            file.write(piece)
        file.write(encode(ROOT))
