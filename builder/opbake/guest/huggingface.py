"""Setting up transformers and Accelerate as their launcher would, for the probe and the soak."""

from __future__ import annotations

import os
from typing import Any

HEAD_WIDTH = 32


def random_llama(vocabulary: int, width: int, depth: int) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    heads = width // HEAD_WIDTH
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": depth}
    return LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, num_attention_heads=heads, use_cache=False, **sizes))


def start_accelerate(*, has_cards: bool, with_deepspeed: bool) -> None:
    """Start Accelerate, once the process group is up."""
    os.environ.update(HF_HUB_OFFLINE="1", ACCELERATE_USE_DEEPSPEED=str(with_deepspeed).lower())
    if not has_cards:
        from accelerate import PartialState

        # Left alone on the CPU, Accelerate takes each rank for a run of its own.
        PartialState(backend="gloo", cpu=not with_deepspeed)


def training_arguments(folder: str, *, has_cards: bool, **settings: Any) -> Any:
    from transformers import TrainingArguments

    on_cpu: dict[str, Any] = {"use_cpu": True, "accelerator_config": {"use_configured_state": True}}
    return TrainingArguments(folder, report_to=[], disable_tqdm=True, **({} if has_cards else on_cpu), **settings)
