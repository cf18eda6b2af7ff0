"""Each fused optimizer on the device, beside a reference that runs in fp32 on the CPU."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

import torch
from deepspeed import get_accelerator

from .isolation import CannotRun
from .numerics import STEPS
from .references import Lamb, Lion

# Below a warp, odd, one past a chunk of the multi-tensor kernels, and past a whole grid of LAMB's.
SIZES = (1, 31, 4099, 65537, 262147)
_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Large steps on small weights, so that a wrong rule stands far above bf16's rounding.
_SETTINGS = {"lr": 0.1, "betas": (0.9, 0.8), "weight_decay": 0.5}


class _Fused(NamedTuple):
    module: str
    name: str
    reference: Any
    settings: dict[str, Any]
    precisions: tuple[str, ...] = tuple(_DTYPES)
    keeps_fp32_weights: bool = False
    """Only its gradients may be narrower."""
    steps_by_sign: bool = False


_OPTIMIZERS = {
    "fused_adam": _Fused("adam", "FusedAdam", torch.optim.AdamW, {**_SETTINGS, "eps": 1e-8}),
    "fused_lion": _Fused("lion", "FusedLion", Lion, _SETTINGS, steps_by_sign=True),
    "fused_lamb": _Fused("lamb", "FusedLamb", Lamb, {**_SETTINGS, "eps": 1e-8}, ("fp32", "fp16"), True),
}


def _gradient(fused: _Fused, size: int) -> Any:
    """Never near zero, where fp16 loses the square. Signs alone keep a sum off zero, where rounding would flip it."""
    signs = torch.randint(2, (size,)) * 2.0 - 1
    return signs if fused.steps_by_sign else signs * (0.5 + torch.rand(size))


def _difference(fused: _Fused, device: str, dtype: Any) -> float:
    stored = torch.float32 if fused.keeps_fp32_weights else dtype
    expected = [torch.nn.Parameter((torch.rand(size) - 0.5).to(stored).float()) for size in SIZES]
    actual = [torch.nn.Parameter(each.detach().clone().to(stored).to(device)) for each in expected]
    references = [fused.reference([each], **fused.settings) for each in expected]
    # All sizes go through one call, as a model's tensors do.
    tested = getattr(importlib.import_module(f"deepspeed.ops.{fused.module}"), fused.name)(actual, **fused.settings)
    for _ in range(STEPS):
        gradients = [_gradient(fused, size).to(dtype) for size in SIZES]
        for parameter, reference, gradient in zip(expected, references, gradients):
            parameter.grad = gradient.float().clone()
            reference.step()
            parameter.data.copy_(parameter.data.to(stored))
        if fused.keeps_fp32_weights:
            tested.step(grads=[gradient.to(device) for gradient in gradients])
        else:
            for parameter, gradient in zip(actual, gradients):
                parameter.grad = gradient.to(device)
            tested.step()
    # torch's maximum, unlike Python's, keeps a NaN.
    errors = [one.detach().cpu().float() - other.detach() for one, other in zip(actual, expected)]
    return float(torch.cat(errors).abs().max())


def compare(op: str, device: str, has_cards: bool) -> dict[str, float]:
    """The largest absolute difference in each precision that the op and the card have."""
    if op not in _OPTIMIZERS:
        raise CannotRun("opbake has no reference for it on the device")
    torch.manual_seed(0)
    # What DeepSpeed says of a CPU is about its matrix products, which the op does not use.
    usable = get_accelerator().supported_dtypes() if has_cards else _DTYPES.values()
    precisions = [name for name in _OPTIMIZERS[op].precisions if _DTYPES[name] in usable]
    return {name: _difference(_OPTIMIZERS[op], device, _DTYPES[name]) for name in precisions}
