"""What can be learnt about an accelerator that is not there."""

from __future__ import annotations

import importlib
import os
import sys
from types import SimpleNamespace

GAUDI_BRIDGE = "habana_frameworks"


def hide_gpus() -> None:
    """Hide the GPUs. No question needs one, and a process that has touched one cannot fork."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")


def torch_archs() -> list[str]:
    """List the archs of torch's own kernels. torch counts this as touching a GPU, so ask it in a fork."""
    import torch

    return (getattr(torch._C, "_cuda_getArchFlags", lambda: "")() or "").split()


def import_with_simulated_gpu() -> None:
    """Import DeepSpeed as if there were a GPU, which makes several releases take other paths."""
    import torch

    card = SimpleNamespace(name="simulated", major=8, minor=0, total_memory=1 << 36, multi_processor_count=108)
    card.gcnArchName = "gfx90a"
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: 1
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_properties = lambda device=None: card
    torch.cuda.get_device_capability = lambda device=None: (card.major, card.minor)
    importlib.import_module("deepspeed")


def hide_triton() -> None:
    sys.modules["triton"] = None  # type: ignore[assignment]


def has_hpu_kernel(kernel: str, lazy_mode: str) -> bool:
    """Ask torch's dispatcher for a kernel. `hasattr` on `torch.ops` would prove nothing."""
    # The bridge reads its mode when torch is imported.
    os.environ["PT_HPU_LAZY_MODE"] = lazy_mode
    import torch

    importlib.import_module(f"{GAUDI_BRIDGE}.torch.core")
    declared = kernel in torch._C._dispatch_get_all_op_names()
    return declared and bool(torch._C._dispatch_has_kernel_for_dispatch_key(kernel, "HPU"))
