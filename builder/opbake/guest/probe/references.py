"""The update rules that torch has no optimizer for, in tensor arithmetic."""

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
