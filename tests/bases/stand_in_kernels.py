"""A stand-in for the GPU ops' modules: their functions, written with torch's own operators for the CPU.

As a script, it prints the probe's comparisons for each `op:function` in CASES, with one value of that function spoiled.
"""

import json
import os
import sys

import torch
from torch.nn import functional

Symmetric, Asymmetric = "symmetric", "asymmetric"


def _quantize_integers(values, groups, bits, kind):
    rows = values.float().view(groups, -1)
    low, high = (-rows.abs().amax(1), rows.abs().amax(1)) if kind == Symmetric else torch.aminmax(rows, dim=1)
    middle, step, limit = ((low + high) / 2)[:, None], (high - low) / 2**bits, 2 ** (bits - 1)
    zeros = torch.zeros(groups, dtype=torch.int32)
    return torch.fake_quantize_per_channel_affine(rows - middle, step, zeros, 0, -limit, limit - 1), middle


def _quantize_fp8(packed, values, size, *_):
    # DeepSpeed's range is 480 where torch's is 448, so the values are halved first.
    scale = values.float().abs().amax(1, keepdim=True) / 240
    packed[:, :size] = (values / scale).to(torch.float8_e4m3fn).view(torch.uint8)
    packed[:, size:] = scale.view(torch.uint8)


def quantize(*arguments):
    return (_quantize_fp8 if arguments[0].dtype == torch.uint8 else _quantize_integers)(*arguments)


def dequantize(first, second, size, *_):
    if second.dtype != torch.uint8:
        return (first + second).half()
    scale = second[:, size:].contiguous().view(torch.float32)
    return first.copy_(second[:, :size].view(torch.float8_e4m3fn).float() * scale)


def silu_mul(both, width):
    return functional.silu(both[:, :width]) * both[:, width:]


def grouped_linear(values, weights, _):
    gate, up = (functional.linear(values, each) for each in weights)
    return [(functional.silu(gate) * up).squeeze(0)]


def layer_norm(values, scale, shift, epsilon):
    return functional.layer_norm(values, scale.shape, scale, shift, epsilon)


def rms_norm(values, scale, epsilon):
    return functional.rms_norm(values, scale.shape, scale, epsilon)


def gated_activation(values, bias, _):
    hidden, gate = (values + bias).chunk(2, -1)
    return hidden * functional.silu(gate)


bias_gelu_fp32 = bias_gelu_fp16 = bias_gelu_bf16 = lambda values, bias: functional.gelu(
    values + bias, approximate="tanh"
)
bias_relu_fp32 = bias_relu_fp16 = bias_relu_bf16 = lambda values, bias: functional.relu(values + bias)
softmax_fp32 = softmax_fp16 = softmax_bf16 = lambda scores, mask, *_: (scores.float() + mask).softmax(-1).to(mask.dtype)


def _spoiled(function):
    def call(*arguments):
        result = function(*arguments)
        values = (result[0] if isinstance(result, list) else result).view(-1)
        values[-1] += 0.1 * max(1, abs(values[-1]))
        return result

    return call


def _compare(op, fault):
    from opbake.guest.probe import kernels

    module = type(sys)("stand_in")
    vars(module).update(globals(), **{fault: _spoiled(globals()[fault])} if fault else {})
    torch.manual_seed(0)
    return kernels.compare(op, module, "cpu", list(kernels.DTYPES))


if __name__ == "__main__":
    print(json.dumps({case: _compare(*case.split(":")) for case in os.environ["CASES"].split()}))
