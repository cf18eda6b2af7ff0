"""The questions that need the accelerator. A process that has touched one cannot fork, so each imports torch anew."""

from __future__ import annotations

import contextlib
import importlib
import os
from functools import partial
from pathlib import Path
from typing import Any

from .isolation import CannotRun, Facts, isolated
from .prebuilt import builder_of, forbid_jit
from .probe_requests import COMPARED_PACKAGES, Device, DeviceRequest


def find_nodes(request: DeviceRequest) -> None:
    """Tell which groups own the device's files, where the engine's machine may not be opbake's."""
    Facts().tell("nodes", _nodes(request.device))


def main(request: DeviceRequest) -> None:
    facts, ask = Facts(), partial(isolated, seconds=request.seconds)
    os.environ.setdefault("DS_ACCELERATOR", request.device.name)
    facts.tell("nodes", _nodes(request.device))
    with contextlib.suppress(OSError):
        facts.tell("driver", Path("/sys/module", request.device.kernel_module, "version").read_text().strip())
    cards = ask(partial(_cards, request.device, facts))
    facts.tell("cards", cards)
    if cards["status"] == "ok" and (cards["value"] or not request.device.has_cards):
        for op in request.ops:
            facts.tell("layers" if op in COMPARED_PACKAGES else "computed", op, ask(partial(_compare, op, request)))


def _nodes(device: Device) -> dict[str, Any]:
    found = [list(Path("/").glob(pattern.lstrip("/"))) for pattern in device.nodes]
    closed = [path for paths in found for path in paths if not os.access(path, os.R_OK | os.W_OK)]
    return {
        "present": all(found),
        "closed": sorted(map(str, closed)),
        "groups": sorted({path.stat().st_gid for path in closed}),
    }


def start_torch(device: Device) -> Any:
    import torch

    for plugin in device.torch_plugins:
        importlib.import_module(plugin)
    return torch


def _cards(device: Device, facts: Facts) -> list[dict[str, Any]]:
    if not device.has_cards:
        return []
    module = getattr(start_torch(device), device.name)
    count = module.device_count()
    facts.tell("count", count)
    if not count and not _nodes(device)["present"]:
        return []
    # With no usable card, this raises torch's own account of why.
    module.init()
    return [_describe(module, index) for index in range(count)]


def _describe(module: Any, index: int) -> dict[str, Any]:
    properties = module.get_device_properties(index)
    known = {name: getattr(properties, name) for name in ("major", "minor", "gcnArchName") if hasattr(properties, name)}
    return {"name": str(module.get_device_name(index)), **known}


def _compare(op: str, request: DeviceRequest) -> dict[str, Any]:
    torch = start_torch(request.device)
    forbid_jit()
    from deepspeed import get_accelerator

    from . import fused, kernels, layers

    # What DeepSpeed says of a CPU is about its matrix products, which the ops do not use.
    dtypes = get_accelerator().supported_dtypes() if request.device.has_cards else kernels.DTYPES.values()
    usable = [name for name, dtype in kernels.DTYPES.items() if dtype in dtypes]
    torch.manual_seed(0)
    if op in COMPARED_PACKAGES:
        return layers.compare(op, request.device.name, usable)
    if op in fused.OPTIMIZERS:
        return fused.compare(op, request.device.name, usable)
    if op not in kernels.KERNELS:
        raise CannotRun("opbake has no reference for it on the device")
    differences = kernels.compare(op, builder_of(op).load(), request.device.name, usable)
    if not differences:
        raise CannotRun("the card has none of the precisions that it is compared in")
    return differences
