"""What the ops should compute, in plain tensor arithmetic."""

from __future__ import annotations

import math
from typing import Any

import torch


class Lion:
    def __init__(self, parameters: list[Any], lr: float, betas: tuple[float, float], weight_decay: float) -> None:
        (self.parameter,) = parameters
        self.lr, self.betas, self.weight_decay = lr, betas, weight_decay
        self.momentum = torch.zeros_like(self.parameter)

    def step(self) -> None:
        gradient = self.parameter.grad
        direction = torch.lerp(gradient, self.momentum, self.betas[0]).sign()
        self.parameter.data.mul_(1 - self.lr * self.weight_decay).sub_(self.lr * direction)
        self.momentum = torch.lerp(gradient, self.momentum, self.betas[1])


class Lamb:
    """As DeepSpeed defines it: bias correction scales the step, and has no part in the trust ratio."""

    def __init__(
        self, parameters: list[Any], lr: float, betas: tuple[float, float], eps: float, weight_decay: float
    ) -> None:
        (self.parameter,) = parameters
        self.lr, self.betas, self.eps, self.weight_decay = lr, betas, eps, weight_decay
        self.mean, self.variance = torch.zeros_like(self.parameter), torch.zeros_like(self.parameter)
        self.steps = 0

    def step(self) -> None:
        weights, gradient = self.parameter.data, self.parameter.grad
        self.steps += 1
        self.mean.lerp_(gradient, 1 - self.betas[0])
        self.variance.lerp_(gradient.square(), 1 - self.betas[1])
        update = self.mean / (self.variance.sqrt() + self.eps) + self.weight_decay * weights
        trust = (weights.double().norm() / update.double().norm()).clamp(0.01, 10).item()
        correction = math.sqrt(1 - self.betas[1] ** self.steps) / (1 - self.betas[0] ** self.steps)
        weights.sub_(self.lr * correction * trust * update)


def layer_norm(values: Any, scale: Any, shift: Any, epsilon: float) -> Any:
    return rms_norm(values - values.mean(-1, keepdim=True), scale, epsilon) + shift


def rms_norm(values: Any, scale: Any, epsilon: float) -> Any:
    return values / (values.square().mean(-1, keepdim=True) + epsilon).sqrt() * scale


def gelu(values: Any) -> Any:
    """Compute the tanh approximation."""
    return values / 2 * (1 + (math.sqrt(2 / math.pi) * (values + 0.044715 * values**3)).tanh())


def silu(values: Any) -> Any:
    return values / (1 + (-values).exp())


def softmax(scores: Any) -> Any:
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


def integer_round_trip(groups: Any, bits: int, *, symmetric: bool) -> Any:
    """Quantize each row to signed integers over its own range and back. The top of the range is clipped."""
    high = (groups.abs() if symmetric else groups).amax(-1, keepdim=True)
    low = -high if symmetric else groups.amin(-1, keepdim=True)
    middle, step, limit = (high + low) / 2, (high - low) / 2**bits, 2 ** (bits - 1)
    return ((groups - middle) / step).round().clamp(-limit, limit - 1) * step + middle


def fp8_round_trip(groups: Any) -> Any:
    """Scale each row to DeepSpeed's range of 480, cut it to three bits of mantissa, and scale it back."""
    scale = 480 / groups.abs().amax(-1, keepdim=True)
    mantissa, exponent = (groups * scale).frexp()
    return (mantissa * 16).round() / 16 * 2.0**exponent / scale
