"""Each op's results beside torch's. Every comparison returns the largest absolute difference.

The host reads `COMPARISONS` to know what needs no device, so torch is imported only inside the functions.
"""

from __future__ import annotations

import importlib
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Callable

from .isolation import CannotRun
from .prebuilt import builder_of

_ROUNDS = 5
# Odd, so that the scalar loop runs after the vector one.
SIZE = 4099
PAGE = 4096


def _difference(actual: Any, expected: Any) -> float:
    return float((actual.detach().float() - expected.detach().float()).abs().max())


def _optimizer(op: str) -> float:
    from deepspeed import get_accelerator

    from . import fused

    if not fused.OPTIMIZERS[op].offloads and get_accelerator()._name != "cpu":
        raise CannotRun("it runs only on the device")
    return fused.compare(op, "cpu", ["fp32"])["fp32"]


def _page_aligned(size: int) -> Any:
    import torch

    room = torch.zeros(size + PAGE, dtype=torch.uint8)
    start = -room.data_ptr() % PAGE
    return room[start : start + size]


def _direct_io_folder() -> str:
    for folder in (tempfile.gettempdir(), "/var/tmp"):
        try:
            with tempfile.NamedTemporaryFile(dir=folder) as file:
                os.close(os.open(file.name, os.O_RDONLY | os.O_DIRECT))
        except OSError:
            continue
        return folder
    raise CannotRun("no writable folder here supports direct I/O")


def _async_io() -> float:
    import torch

    aio = builder_of("async_io").load()
    # Block size, queue depth, single submit, overlap events, validate.
    settings = (PAGE * 4, 8, False, True, False)
    differences = []
    with tempfile.TemporaryDirectory(dir=_direct_io_folder()) as folder:
        for step in range(_ROUNDS):
            written, read, path = _page_aligned(PAGE * 16).random_(), _page_aligned(PAGE * 16), Path(folder, str(step))
            aio.aio_write(written, str(path), *settings)
            aio.aio_read(read, str(path), *settings)
            on_disk = torch.tensor(list(path.read_bytes()))
            differences += [_difference(read, written), _difference(on_disk, written)]
    return max(differences)


def _locked_bytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmLck:")[1].split()[0]) << 10


def _pin_memory() -> float:
    """Ask the kernel whether the op locks and unlocks a tensor's pages, as it computes nothing."""
    import torch

    handle, ordinary, before = builder_of("pin_memory").load().pin_handle(), torch.randn(SIZE), _locked_bytes()
    pinned = handle.new_cpu_locked_tensor(SIZE, ordinary)
    if (pinned.shape, pinned.dtype) != (ordinary.shape, ordinary.dtype):
        raise RuntimeError("the tensor that it allocated has another size or type")
    if _locked_bytes() - before < SIZE * ordinary.element_size():
        raise RuntimeError("the kernel has not locked the tensor that it allocated")
    if handle.is_pinned(ordinary) or not handle.is_pinned(pinned):
        raise RuntimeError("it cannot tell a pinned tensor from an ordinary one")
    handle.free_cpu_locked_tensor(pinned)
    if _locked_bytes() != before:
        raise RuntimeError("the tensor stays locked after it is freed")
    return 0.0


def _utils() -> float:
    import torch

    values = torch.randn(SIZE)
    return _difference(builder_of("utils").load().cast_to_byte_tensor(values), values.view(torch.uint8))


def _shm_comm() -> float:
    """Add up the tensors of two processes through shared memory."""
    import torch

    shm = builder_of("deepspeed_shm_comm").load()
    needs = "avx2" if hasattr(shm, "vector_kernel_level") else "avx512bw"
    # Only its x86 code asks for more than the baseline has.
    if os.uname().machine == "x86_64" and needs not in Path("/proc/cpuinfo").read_text().split():
        raise CannotRun(f"its all-reduce needs {needs}, which this CPU lacks")
    name = f"opbake{os.getpid()}"
    os.environ.update(LOCAL_SIZE="2", MASTER_ADDR=name, MASTER_PORT="0")
    rounds = torch.randn(_ROUNDS, 2, SIZE)
    rank = 0 if os.fork() else 1
    try:
        shm.initialize(2, rank)
        sums = [torch.ops.deepspeed.inference_all_reduce(pair[rank]) for pair in rounds]
    finally:
        if rank == 1:
            os._exit(0)
        for buffer in Path("/dev/shm").glob(f"*{name}_*"):
            buffer.unlink()
    return _difference(torch.stack(sums), rounds.sum(dim=1))


COMPARISONS: dict[str, Callable[[], float]] = {
    **{op: partial(_optimizer, op) for op in ("fused_adam", "cpu_adam", "cpu_adagrad", "cpu_lion")},
    "async_io": _async_io,
    "pin_memory": _pin_memory,
    "utils": _utils,
    "deepspeed_shm_comm": _shm_comm,
}


def compare(op: str) -> float:
    import torch

    if op.startswith("reflow_"):
        raise CannotRun("its class steps only inside a ZeRO-3 engine")
    if op not in COMPARISONS:
        raise CannotRun("it runs only on the device")
    torch.manual_seed(0)
    return COMPARISONS[op]()


def compare_without_cpuinfo(op: str) -> float:
    """Compare without py-cpuinfo, which fails in an image whose Python prints by itself."""
    vars(importlib.import_module("cpuinfo"))["get_cpu_info"] = dict
    return compare(op)
