"""Stand-ins for flash-attn and causal-conv1d on the CPU. Like them, they compute in fp32 and round the result.

As a script, it prints the probe's comparison for each `package:fault` in CASES.
"""

import itertools
import json
import os
import sys

import torch
from torch.nn import functional

fault = ""


def _taken(tensor, name):
    """Convert an input to fp32. With its name as the fault, the last value of its gradient is wrong."""

    def spoil(gradient):
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        gradient.view(-1)[-1] += 0.1 * gradient.abs().max()
        return gradient

    converted = tensor.float().clone()
    if fault == name:
        converted.register_hook(spoil)
    return converted


def flash_attn_func(q, k, v, *, causal):
    heads_first = [_taken(tensor, name).transpose(1, 2) for name, tensor in zip("qkv", (q, k, v), strict=True)]
    result = functional.scaled_dot_product_attention(
        *heads_first, is_causal=causal and fault != "mask", enable_gqa=True
    )
    return result.transpose(1, 2).to(q.dtype)


def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *, causal):
    assert cu_seqlens_q.dtype == cu_seqlens_k.dtype == torch.int32
    assert max_seqlen_q == max_seqlen_k == cu_seqlens_q.diff().max()
    starts = [0, len(q)] if fault == "packing" else cu_seqlens_q.tolist()
    parts = [[tensor[None, start:end] for tensor in (q, k, v)] for start, end in itertools.pairwise(starts)]
    return torch.cat([flash_attn_func(*part, causal=causal)[0] for part in parts])


def causal_conv1d_fn(x, weight, bias, *, activation):
    taps = _taken(weight, "weight").flip(1).unbind(1)
    wide, result = _taken(x, "x"), _taken(bias, "bias")[:, None]
    for delay, tap in enumerate(taps):
        result = result + tap[:, None] * functional.pad(wide, (delay, -delay))
    if activation:
        gate = result.sigmoid()
        result = result * (gate.detach() if fault == "silu" else gate)
    return result.to(x.dtype)


if __name__ == "__main__":
    from opbake.guest.probe import layers

    sys.modules["flash_attn"] = sys.modules["causal_conv1d"] = sys.modules[__name__]
    torch.set_num_threads(1)
    compared = {}
    for case in os.environ["CASES"].split():
        package, fault = case.split(":")
        torch.manual_seed(0)
        # A fault is hardest to find in the coarsest precision.
        compared[case] = layers.compare(package, "cpu", ["bf16"] if fault else ["fp32", "fp16", "bf16"])
    print(json.dumps(compared))
