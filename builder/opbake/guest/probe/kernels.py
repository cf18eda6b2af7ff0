"""The kernels of ops that are not optimizers, on the device, beside references that run in fp32 on the CPU.

Each comparison yields pairs of a result and its reference. Inputs are copied for each call, as kernels work in place.
"""

from __future__ import annotations

from typing import Any, Callable, Iterator, NamedTuple, Tuple

import torch

from . import formulas

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_GROUPS, _GROUP_SIZE = 16, 512
_EPSILON = 1e-5
_GATED_SILU = 4

Pairs = Iterator[Tuple[Any, Any]]


class _Inputs(NamedTuple):
    device: str
    precision: str

    def random(self, *shape: int, scale: float = 1) -> Any:
        """Draw fp32 values that the precision holds exactly."""
        return self.rounded(torch.randn(shape) * scale)

    def rounded(self, values: Any) -> Any:
        return values.to(DTYPES[self.precision]).float()

    def send(self, *tensors: Any) -> list[Any]:
        return [tensor.to(self.device, DTYPES[self.precision], copy=True) for tensor in tensors]


def _group_scales() -> Any:
    """Return powers of two, so that each group has a range of its own and scaling is exact."""
    return 2.0 ** (torch.arange(_GROUPS) % 4).unsqueeze(1)


def _quantizer(module: Any, inputs: _Inputs) -> Pairs:
    for bits in (8, 4):
        # Values stay well away from the middle between two steps, where rounding could go either way.
        limit, shape = 2 ** (bits - 1), (_GROUPS, _GROUP_SIZE)
        unit = (torch.randint(1 - limit, limit, shape) + (torch.rand(shape) - 0.5) / 2) / limit
        unit[:, :2] = torch.tensor([-1.0, 1.0])
        for kind, shift in ((module.Symmetric, 0), (module.Asymmetric, 0.5)):
            values = inputs.rounded((unit + shift) * _group_scales())
            packed, scales = module.quantize(*inputs.send(values), _GROUPS, bits, kind)
            expected = formulas.integer_round_trip(values, bits, symmetric=not shift)
            yield module.dequantize(packed, scales, _GROUPS, bits, kind), expected


def _fp_quantizer(module: Any, inputs: _Inputs) -> Pairs:
    # Normal numbers only, as releases differ on the smaller ones, and again away from the middle between two steps.
    shape = (_GROUPS, _GROUP_SIZE)
    mantissa = (torch.randint(8, 16, shape) + torch.randint(-3, 4, shape) / 16) / 8
    unit = mantissa * 2.0 ** torch.randint(0, 8, shape) * (torch.randint(2, shape) * 2 - 1)
    unit[:, 0] = 480
    values = inputs.rounded(unit * _group_scales())
    # Each group is followed by its scale, in four bytes.
    packed = torch.zeros(_GROUPS, _GROUP_SIZE + 4, dtype=torch.uint8, device=inputs.device)
    sent, restored = inputs.send(values, torch.zeros(shape))
    stochastic, bits, mantissa_bits, exponent_bits = 0, 8, 3, 4
    module.quantize(packed, sent, _GROUP_SIZE, stochastic, bits, mantissa_bits)
    module.dequantize(restored, packed, _GROUP_SIZE, mantissa_bits, exponent_bits)
    yield restored, formulas.fp8_round_trip(values)


def _fused_glu(module: Any, inputs: _Inputs) -> Pairs:
    both = inputs.random(8, 256)
    yield module.silu_mul(*inputs.send(both), 128), formulas.silu(both[:, :128]) * both[:, 128:]
    gate, up = inputs.random(128, 256, scale=1 / 16), inputs.random(128, 256, scale=1 / 16)
    weights = inputs.send(gate, up)
    # One row goes to a matrix-vector kernel, and more rows to a matrix product.
    for rows in (1, 8):
        values = inputs.random(rows, 256)
        (result,) = module.grouped_linear(*inputs.send(values), weights, True)
        yield result.reshape(rows, -1), formulas.silu(values @ gate.T) * (values @ up.T)


def _transformer_inference(module: Any, inputs: _Inputs) -> Pairs:
    def typed(name: str) -> Any:
        return getattr(module, f"{name}_{inputs.precision}")

    values, scale, bias = inputs.random(2, 8, 512), inputs.random(512), inputs.random(512)
    normed = formulas.layer_norm(values, scale, bias, _EPSILON)
    yield module.layer_norm(*inputs.send(values, scale, bias), _EPSILON), normed
    yield module.rms_norm(*inputs.send(values, scale), _EPSILON), formulas.rms_norm(values, scale, _EPSILON)
    yield typed("bias_gelu")(*inputs.send(values, bias)), formulas.gelu(values + bias)
    yield typed("bias_relu")(*inputs.send(values, bias)), (values + bias).clamp(min=0)
    hidden, gate = (values + bias).chunk(2, dim=-1)
    yield module.gated_activation(*inputs.send(values, bias), _GATED_SILU), hidden * formulas.silu(gate)

    scores, mask, no_alibi = inputs.random(2, 4, 64, 64, scale=3), inputs.random(2, 1, 64, 64), torch.zeros(1)
    # Not triangular, recomputed or local; a window of 1; synchronous; unscaled; from head 0; on one rank.
    settings = (False, False, False, 1, False, 1.0, 0, 1)
    yield typed("softmax")(*inputs.send(scores, mask, no_alibi), *settings), formulas.softmax(scores + mask)


class _Kernels(NamedTuple):
    pairs: Callable[[Any, _Inputs], Pairs]
    precisions: tuple[str, ...]
    bf16_function: str = ""
    """A function that the module has only if it was built with bf16."""


KERNELS = {
    "quantizer": _Kernels(_quantizer, ("fp16",)),
    "fp_quantizer": _Kernels(_fp_quantizer, ("bf16",)),
    "fused_glu": _Kernels(_fused_glu, ("bf16",)),
    "transformer_inference": _Kernels(_transformer_inference, tuple(DTYPES), "softmax_bf16"),
}


def compare(op: str, module: Any, device: str, usable: list[str]) -> dict[str, float]:
    """Return the largest difference in each precision: absolute for values below 1, and relative for the others."""
    kernels, differences = KERNELS[op], {}
    for precision in kernels.precisions:
        is_built = precision != "bf16" or not kernels.bf16_function or hasattr(module, kernels.bf16_function)
        if precision in usable and is_built:
            pairs = kernels.pairs(module, _Inputs(device, precision))
            errors = [(got.cpu().float() - want).abs() / want.abs().clamp(min=1) for got, want in pairs]
            # torch's maximum, unlike Python's, keeps a NaN.
            differences[precision] = float(torch.stack([error.max() for error in errors]).max())
    return differences
