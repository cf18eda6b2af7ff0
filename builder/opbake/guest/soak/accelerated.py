"""A run under an Accelerate config, set up by transformers' Trainer, or by Accelerate alone if that is all there is."""

from __future__ import annotations

import contextlib
import importlib.util
import os
from typing import Any, NamedTuple

import torch

from ..huggingface import start_accelerate, training_arguments
from .soak_request import Run, SoakRequest
from .transformer import Llama, Transformer


class Prepared(NamedTuple):
    model: Any
    wrapped: Any
    optimizer: Any
    accelerator: Any


class _SetUpDone(Exception):
    pass


def _select_fsdp(run: Run, layer: str) -> None:
    """Set the variables by which `accelerate launch` passes its config on."""
    version, settings = run.framework[-1], run.settings
    strategy = "FULL_SHARD" if settings["reshard"] else "SHARD_GRAD_OP"
    os.environ.update(
        ACCELERATE_USE_FSDP="true",
        FSDP_VERSION=version,
        FSDP_RESHARD_AFTER_FORWARD=strategy if version == "1" else str(settings["reshard"]).lower(),
        FSDP_OFFLOAD_PARAMS=str(settings["offload"]).lower(),
        FSDP_AUTO_WRAP_POLICY="TRANSFORMER_BASED_WRAP",
        FSDP_TRANSFORMER_CLS_TO_WRAP=layer,
    )


def _by_trainer(request: SoakRequest, config: dict[str, Any] | None, precision: str) -> Prepared:
    from transformers import Trainer, TrainerCallback

    class StopAfterSetUp(TrainerCallback):  # type: ignore[misc]
        """The soak takes the steps itself, to report their phases to the watchdog."""

        def on_train_begin(self, *_: Any, **__: Any) -> None:
            raise _SetUpDone

    size = request.size
    adamw = config["optimizer"]["params"] if config else request.run.settings["adamw"]
    arguments = training_arguments(
        "trainer",
        has_cards=request.device.has_cards,
        deepspeed=config,
        per_device_train_batch_size=size.rows,
        learning_rate=adamw["lr"],
        weight_decay=adamw.get("weight_decay", 0),
        lr_scheduler_type="constant",
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        ddp_find_unused_parameters=False,
    )
    model, rows = Llama(size.width, size.depth), [{"tokens": 0}] * size.rows * request.world_size
    trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[StopAfterSetUp])
    with contextlib.suppress(_SetUpDone):
        trainer.train()
    return Prepared(model, trainer.model_wrapped, trainer.optimizer, trainer.accelerator)


def _by_accelerator(request: SoakRequest, precision: str) -> Prepared:
    from accelerate import Accelerator

    model = Transformer(request.size.width, request.size.depth)
    accelerator = Accelerator(mixed_precision=precision.replace("fp32", "no"), cpu=not request.device.has_cards)
    optimizer = torch.optim.AdamW(model.parameters(), **request.run.settings["adamw"])
    wrapped, optimizer = accelerator.prepare(model, optimizer)
    return Prepared(model, wrapped, optimizer, accelerator)


def prepare(request: SoakRequest, config: dict[str, Any] | None, precision: str) -> Prepared:
    """Set a run up. `config` is DeepSpeed's, or None for FSDP and DDP."""
    if not importlib.util.find_spec("accelerate"):
        raise ModuleNotFoundError("The config is Accelerate's, and the image has no accelerate. Add it under pip:")
    has_transformers = importlib.util.find_spec("transformers")
    if config and not has_transformers:
        raise ModuleNotFoundError("Accelerate needs transformers to start DeepSpeed. Add it under pip:")
    if request.run.framework.startswith("fsdp"):
        _select_fsdp(request.run, "LlamaDecoderLayer" if has_transformers else "Block")
    start_accelerate(has_cards=request.device.has_cards, with_deepspeed=bool(config))
    prepared = _by_trainer(request, config, precision) if has_transformers else _by_accelerator(request, precision)
    if config and not hasattr(prepared.wrapped, "global_steps"):
        raise RuntimeError("Accelerate did not start DeepSpeed's engine")
    return prepared
