"""Each optimizer in each of its precisions, beside a reference that runs in fp32 on the CPU."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

import torch

from .formulas import Lamb, Lion
from .kernels import DTYPES

# A first step hides errors in bias correction and in the carried state.
STEPS = 5
# Below a warp, odd, one past a chunk of the multi-tensor kernels, and past a whole grid of LAMB's.
SIZES = (1, 31, 4099, 65537, 262147)
# Large steps on small weights, so that a wrong rule stands far above bf16's rounding.
_SETTINGS = {"lr": 0.1, "betas": (0.9, 0.8), "weight_decay": 0.5}


class _Optimizer(NamedTuple):
    module: str
    name: str
    reference: Any
    settings: dict[str, Any]
    precisions: tuple[str, ...] = tuple(DTYPES)
    keeps_fp32_weights: bool = False
    """Only its gradients may be narrower."""
    steps_by_sign: bool = False
    offloads: bool = False
    """It runs on the CPU, whatever the device."""


OPTIMIZERS = {
    "fused_adam": _Optimizer("adam", "FusedAdam", torch.optim.AdamW, {**_SETTINGS, "eps": 1e-8}),
    "fused_lion": _Optimizer("lion", "FusedLion", Lion, _SETTINGS, steps_by_sign=True),
    "fused_lamb": _Optimizer("lamb", "FusedLamb", Lamb, {**_SETTINGS, "eps": 1e-8}, ("fp32", "fp16"), True),
    "cpu_adam": _Optimizer("adam", "DeepSpeedCPUAdam", torch.optim.AdamW, {**_SETTINGS, "eps": 1e-8}, offloads=True),
    "cpu_lion": _Optimizer("lion", "DeepSpeedCPULion", Lion, _SETTINGS, steps_by_sign=True, offloads=True),
    # With no weight decay, which older releases apply differently from torch.
    "cpu_adagrad": _Optimizer("adagrad", "DeepSpeedCPUAdagrad", torch.optim.Adagrad, {"lr": 0.1}, offloads=True),
}


def _gradient(optimizer: _Optimizer, size: int) -> Any:
    """Draw values away from zero, where fp16 loses the square. Signs alone keep Lion's sum from rounding across it."""
    signs = torch.randint(2, (size,)) * 2.0 - 1
    return signs if optimizer.steps_by_sign else signs * (0.5 + torch.rand(size))


def _difference(optimizer: _Optimizer, device: str, dtype: Any) -> float:
    stored = torch.float32 if optimizer.keeps_fp32_weights else dtype
    expected = [torch.nn.Parameter((torch.rand(size) - 0.5).to(stored).float()) for size in SIZES]
    actual = [torch.nn.Parameter(weights.detach().clone().to(stored).to(device)) for weights in expected]
    references = [optimizer.reference([weights], **optimizer.settings) for weights in expected]
    # All sizes go through one call, as a model's tensors do.
    module = importlib.import_module(f"deepspeed.ops.{optimizer.module}")
    tested = getattr(module, optimizer.name)(actual, **optimizer.settings)
    for _ in range(STEPS):
        gradients = [_gradient(optimizer, size).to(dtype) for size in SIZES]
        for parameter, reference, gradient in zip(expected, references, gradients):
            parameter.grad = gradient.float().clone()
            reference.step()
            parameter.data.copy_(parameter.data.to(stored))
        if optimizer.keeps_fp32_weights:
            tested.step(grads=[gradient.to(device) for gradient in gradients])
        else:
            for parameter, gradient in zip(actual, gradients):
                parameter.grad = gradient.to(device)
            tested.step()
    # torch's maximum, unlike Python's, keeps a NaN.
    errors = [one.detach().cpu().float() - other.detach() for one, other in zip(actual, expected)]
    return float(torch.cat(errors).abs().max())


def compare(op: str, device: str, usable: list[str]) -> dict[str, float]:
    """Return the largest absolute difference in each precision that the op has, of those that are usable."""
    optimizer = OPTIMIZERS[op]
    precisions = [name for name in optimizer.precisions if name in usable]
    return {name: _difference(optimizer, "cpu" if optimizer.offloads else device, DTYPES[name]) for name in precisions}
