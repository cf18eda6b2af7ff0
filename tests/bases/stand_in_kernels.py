"""Stand-ins for the GPU ops' modules, written with torch's own operators for the CPU.

Each class is an op, whose functions have the parameters of DeepSpeed's own, as test_kernel_signatures.py checks.
As a script, it prints the probe's comparisons for each `op:function` in CASES, with one value of that function spoiled.
"""

import inspect
import json
import os
from enum import Enum
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional

GATED_SILU = 4
Type = Enum("Type", ["Symmetric", "Asymmetric"])


class quantizer:
    def quantize(input_vals: Tensor, groups: int, numBits: int, quantType: Type):
        assert input_vals.dtype == torch.float16
        rows = input_vals.float().view(groups, -1)
        low, high = torch.aminmax(rows, dim=1)
        if quantType is Type.Symmetric:
            low, high = -rows.abs().amax(1), rows.abs().amax(1)
        middle, step, limit = ((low + high) / 2)[:, None], (high - low) / 2**numBits, 2 ** (numBits - 1)
        zeros = torch.zeros(groups, dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(rows - middle, step, zeros, 0, -limit, limit - 1), middle

    def dequantize(quantized_data: Tensor, params: Tensor, groups: int, num_bits: int, quant_type: Type):
        assert (len(params), num_bits in (4, 8)) == (groups, True)
        return (quantized_data + params).half()


class fp_quantizer:
    def quantize(out: Tensor, val: Tensor, group_size: int, stochastic_rounding: int, q_bits: int, q_mantisa_bits: int):
        assert (stochastic_rounding, q_bits, q_mantisa_bits) == (0, 8, 3)
        # DeepSpeed's range is 480 where torch's is 448, so the values are halved first.
        scale = val.float().abs().amax(1, keepdim=True) / 240
        out[:, :group_size] = (val / scale).to(torch.float8_e4m3fn).view(torch.uint8)
        out[:, group_size:] = scale.view(torch.uint8)
        return out

    def dequantize(val: Tensor, val_q: Tensor, group_size: int, q_mantisa_bits: int, q_exponent_bits: int):
        assert (q_mantisa_bits, q_exponent_bits) == (3, 4)
        scale = val_q[:, group_size:].contiguous().view(torch.float32)
        val.copy_(val_q[:, :group_size].view(torch.float8_e4m3fn).float() * scale)


class fused_glu:
    def silu_mul(gu: Tensor, n: int):
        return functional.silu(gu[:, :n]) * gu[:, n:]

    def grouped_linear(x: Tensor, weights: list, glu_epilogue: bool):
        assert glu_epilogue
        gate, up = (functional.linear(x, weight) for weight in weights)
        return [(functional.silu(gate) * up).squeeze(0)]


class transformer_inference:
    def layer_norm(input: Tensor, gamma: Tensor, beta: Tensor, epsilon: float):
        assert input.dim() == 3
        return functional.layer_norm(input, gamma.shape, gamma, beta, epsilon)

    def rms_norm(input: Tensor, gamma: Tensor, epsilon: float):
        return functional.rms_norm(input, gamma.shape, gamma, epsilon)

    def gated_activation(activation: Tensor, bias: Tensor, actFun: int):
        assert (activation.dim(), actFun) == (3, GATED_SILU)
        hidden, gate = (activation + bias).chunk(2, -1)
        return hidden * functional.silu(gate)

    # A name that ends in `_` stands for one function in each precision.
    def bias_gelu_(input: Tensor, bias: Tensor):
        return functional.gelu(input + bias, approximate="tanh")

    def bias_relu_(input: Tensor, bias: Tensor):
        return functional.relu(input + bias)

    def softmax_(
        attn_scores: Tensor,
        attn_mask: Tensor,
        alibi: Tensor,
        triangular: bool,
        recompute: bool,
        local_attention: bool,
        window_size: int,
        async_op: bool,
        layer_scale: float,
        head_offset: int,
        mp_size: int,
    ):
        assert (alibi.dim(), head_offset, mp_size) == (1, 0, 1)
        assert not (triangular or local_attention or async_op)
        return (attn_scores.float() * layer_scale + attn_mask).softmax(-1).to(attn_mask.dtype)


def _bound(function, is_spoiled):
    """Take only arguments of the declared types, as pybind11 does."""

    def call(*arguments):
        declared = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
        assert list(map(type, arguments)) == declared
        result = function(*arguments)
        if is_spoiled:
            # A function with no result writes to its first argument.
            output = arguments[0] if result is None else result
            values = (output[0] if isinstance(output, list) else output).view(-1)
            values[-1] += 0.1 * max(1, abs(values[-1]))
        return result

    return call


def _compare(op, fault):
    from opbake.guest.probe import kernels

    module = SimpleNamespace(**Type.__members__)
    for stem, function in inspect.getmembers(globals()[op], inspect.isfunction):
        for name in [stem + precision for precision in kernels.DTYPES] if stem.endswith("_") else [stem]:
            setattr(module, name, _bound(function, name == fault))
    torch.manual_seed(0)
    return kernels.compare(op, module, "cpu", list(kernels.DTYPES))


if __name__ == "__main__":
    print(json.dumps({case: _compare(*case.split(":")) for case in os.environ["CASES"].split()}))
