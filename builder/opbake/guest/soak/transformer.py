"""A small transformer, and a task that it learns within a few dozen steps."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ..huggingface import HEAD_WIDTH, random_llama

VOCABULARY = 64
# These rows of each batch are the same on every rank, so the ranks' outputs for them must be too.
SHARED_ROWS = 2
# Wrong labels keep the loss off zero, so that the gradients never vanish in a long soak.
_NOISE = 0.1


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mix, self.merge = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Any) -> Any:
        rows, length, _ = hidden.shape
        heads = self.mix(self.norm(hidden)).view(rows, length, 3, -1, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        hidden = hidden + self.merge(attended.transpose(1, 2).reshape(hidden.shape))
        return hidden + self.feed(hidden)


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))
        self.own_gradient: Any = None
        """What reaches the first layer. It has passed through every other, and is not yet mixed with any rank's."""

    def forward(self, tokens: Any) -> Any:
        hidden = self.embed(tokens)
        hidden.register_hook(lambda gradient: setattr(self, "own_gradient", gradient))
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(hidden)


class Llama(nn.Module):  # type: ignore[misc]
    """transformers' own model, with the same interface as `Transformer`."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.llama = random_llama(VOCABULARY, width, depth)
        self.config = self.llama.config
        self.own_gradient: Any = None

    def forward(self, tokens: Any) -> Any:
        hidden = self.llama.get_input_embeddings()(tokens)
        hidden.register_hook(lambda gradient: setattr(self, "own_gradient", gradient))
        return self.llama(inputs_embeds=hidden).logits


class Batches:
    def __init__(self, rank: int, rows: int, length: int) -> None:
        self._shape = (rows, length)
        self._shared, self._own = (torch.Generator().manual_seed(seed) for seed in (0, 1 + rank))

    def next(self) -> tuple[Any, Any]:
        tokens, wrong = torch.randint(VOCABULARY, (2, *self._shape), generator=self._own)
        tokens[:SHARED_ROWS] = torch.randint(VOCABULARY, (SHARED_ROWS, self._shape[1]), generator=self._shared)
        noisy = torch.rand(self._shape, generator=self._own) < _NOISE
        return tokens, torch.where(noisy, wrong, (7 * tokens + 3) % VOCABULARY)
