"""The forward and backward passes of flash-attn and causal-conv1d, beside torch's own.

No fixed limit suits both a gradient that sums a thousand terms and an output that sums four. So each result is
compared with torch's in float64, and its error is given as a multiple of the error of torch in the same precision.
"""

from __future__ import annotations

import importlib
import itertools
from functools import partial
from typing import Any, Callable, Iterator, NamedTuple

import torch
from torch.nn import functional

from .kernels import DTYPES


class _Case(NamedTuple):
    tested: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: dict[str, Any]


def _attention(q: Any, k: Any, v: Any, lengths: list[int], causal: bool) -> Any:
    """Attend within each of these packed sequences. Two heads of q share each head of k and v."""
    sequence = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    visible = sequence[:, None] == sequence
    if causal:
        visible = visible.tril()
    k, v = k.repeat_interleave(2, dim=1), v.repeat_interleave(2, dim=1)
    scores = torch.einsum("qhd,khd->hqk", q * q.shape[-1] ** -0.5, k)
    weights = scores.masked_fill(~visible.to(q.device), -torch.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, v)


def _flash_attention(module: Any) -> Iterator[_Case]:
    def batched(q: Any, k: Any, v: Any, lengths: list[int], causal: bool) -> Any:
        batches = [tensor.unflatten(0, (len(lengths), -1)) for tensor in (q, k, v)]
        return module.flash_attn_func(*batches, causal=causal).flatten(0, 1)

    def packed(q: Any, k: Any, v: Any, lengths: list[int], causal: bool) -> Any:
        starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=q.device)
        return module.flash_attn_varlen_func(q, k, v, starts, starts, max(lengths), max(lengths), causal=causal)

    # Each head size has source files of its own, with and without the causal mask.
    for size, causal in itertools.product((32, 64, 96, 128, 192, 256), (False, True)):
        for tested, lengths in ((batched, [256, 256]), (packed, [1, 77, 263])):
            inputs = {name: torch.randn(sum(lengths), heads, size) for name, heads in (("q", 4), ("k", 2), ("v", 2))}
            bound = [partial(function, lengths=lengths, causal=causal) for function in (tested, _attention)]
            yield _Case(bound[0], bound[1], inputs)


def _convolution(x: Any, weight: Any, bias: Any, activation: str | None) -> Any:
    channels, width = weight.shape
    result = functional.conv1d(functional.pad(x, (width - 1, 0)), weight.unsqueeze(1), bias, groups=channels)
    return functional.silu(result) if activation else result


def _causal_conv1d(module: Any) -> Iterator[_Case]:
    channels = 64
    # There are kernels for each width, for each layout in memory, and for lengths that fill whole vectors.
    for width, length, activation in itertools.product((2, 3, 4), (512, 1031), (None, "silu")):
        for x in (torch.randn(2, channels, length), torch.randn(2, length, channels).transpose(1, 2)):
            inputs = {"x": x, "weight": torch.randn(channels, width), "bias": torch.randn(channels)}
            tested = partial(module.causal_conv1d_fn, activation=activation)
            yield _Case(tested, partial(_convolution, activation=activation), inputs)


_PACKAGES = {
    "flash-attn": ("flash_attn", _flash_attention, ("fp16", "bf16")),
    "causal-conv1d": ("causal_conv1d", _causal_conv1d, tuple(DTYPES)),
}


def _passes(function: Callable[..., Any], inputs: list[Any], incoming: Any, device: str, dtype: Any) -> list[Any]:
    """Return a function's output and the gradient of each input, in float64 on the CPU."""
    leaves = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in inputs]
    output = function(*leaves)
    gradients = torch.autograd.grad(output, leaves, incoming.to(device, dtype))
    return [tensor.detach().cpu().double() for tensor in (output, *gradients)]


def _errors(case: _Case, device: str, dtype: Any) -> Iterator[tuple[str, Any]]:
    """Yield the error of the output and of each gradient, as a multiple of torch's own."""
    inputs = [tensor.to(dtype) for tensor in case.inputs.values()]
    # Each layer's output has the shape of its first input.
    incoming = torch.randn_like(inputs[0])
    exact = _passes(case.reference, inputs, incoming, "cpu", torch.float64)
    of_torch = _passes(case.reference, inputs, incoming, device, dtype)
    tested = _passes(case.tested, inputs, incoming, device, dtype)
    names = ["output", *(f"gradient of {name}" for name in case.inputs)]
    for name, got, own, want in zip(names, tested, of_torch, exact):
        # torch may be right by luck, so its error counts as at least one step of the precision at the largest value.
        usual = torch.maximum((own - want).abs().max(), torch.finfo(dtype).eps * want.abs().max())
        yield name, (got - want).abs().max() / usual


def compare(package: str, device: str, usable: list[str]) -> dict[str, dict[str, float]]:
    """Return the largest error of each result, in each precision that the package has, of those that are usable."""
    name, cases, precisions = _PACKAGES[package]
    module = importlib.import_module(name)
    # cuDNN would round fp32 to TF32, and so widen the limit.
    torch.backends.cudnn.enabled = False
    largest = {}
    for precision in filter(usable.__contains__, precisions):
        errors: dict[str, list[Any]] = {}
        for case in cases(module):
            for result, error in _errors(case, device, DTYPES[precision]):
                errors.setdefault(result, []).append(error)
        # torch's maximum, unlike Python's, keeps a NaN.
        largest[precision] = {result: float(torch.stack(values).max()) for result, values in errors.items()}
    return largest
