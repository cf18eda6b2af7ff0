"""DeepSpeed, FSDP and DDP, directly or through Accelerate, behind the same few calls."""

from __future__ import annotations

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch
import torch.distributed

from .soak_request import SoakRequest
from .transformer import Block, Transformer

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Trainer(NamedTuple):
    model: Any
    forward: Callable[[Any], Any]
    backward: Callable[[Any], object]
    step: Callable[[], object]
    optimizer: Any
    """The one that holds this rank's share of the state."""
    precision: str


def _own_model(request: SoakRequest) -> Any:
    return Transformer(request.size.width, request.size.depth)


def _meeting(request: SoakRequest) -> dict[str, Any]:
    """Say how the ranks meet. On one machine it is through a file, which opens no port on its other interfaces."""
    method = "env://" if request.meeting else f"file://{Path('rendezvous').absolute()}"
    return {"init_method": method, "rank": int(os.environ["RANK"]), "world_size": request.world_size}


def _start_deepspeed(request: SoakRequest) -> tuple[dict[str, Any], str]:
    """Join the ranks. Return the whole config, and the precision that the device allows."""
    import deepspeed

    run = request.run
    deepspeed.init_distributed(auto_mpi_discovery=False, **_meeting(request))
    supported = _DTYPES[run.precision] in deepspeed.get_accelerator().supported_dtypes()
    precision = run.precision if supported else "fp32"
    config = {
        **run.settings,
        "train_micro_batch_size_per_gpu": request.size.rows,
        "bf16": {"enabled": precision == "bf16"},
        # From the usual scale, the first dozen steps would overflow and be skipped.
        "fp16": {"enabled": precision == "fp16", "initial_scale_power": 8},
    }
    if "offload_param" in config["zero_optimization"]:
        # Twice the largest weight. The default would lock gigabytes.
        config["zero_optimization"]["offload_param"]["buffer_size"] = 8 * request.size.width**2
    return config, precision


def _deepspeed(request: SoakRequest) -> Trainer:
    import deepspeed

    model, (config, precision) = _own_model(request), _start_deepspeed(request)
    engine = deepspeed.initialize(model=model, model_parameters=list(model.parameters()), config=config)[0]
    return Trainer(model, engine, engine.backward, engine.step, engine.basic_optimizer, precision)


def _fsdp1(model: Any, request: SoakRequest) -> Any:
    from torch.distributed import fsdp

    settings = request.run.settings
    return fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=partial(fsdp.wrap.transformer_auto_wrap_policy, transformer_layer_cls={Block}),
        sharding_strategy=fsdp.ShardingStrategy["FULL_SHARD" if settings["reshard"] else "SHARD_GRAD_OP"],
        mixed_precision=fsdp.MixedPrecision(param_dtype=_DTYPES[request.run.precision]),
        cpu_offload=fsdp.CPUOffload(offload_params=settings["offload"]),
        device_id=torch.empty(0, device=request.device.name).device,
    )


def _fsdp2(model: Any, request: SoakRequest) -> Any:
    from torch.distributed import fsdp
    from torch.distributed.device_mesh import init_device_mesh

    if not hasattr(fsdp, "fully_shard"):
        # Where it was before torch 2.6.
        from torch.distributed._composable import fsdp

    settings = request.run.settings
    options = {
        "mesh": init_device_mesh(request.device.name, (request.world_size,)),
        "reshard_after_forward": settings["reshard"],
        "mp_policy": fsdp.MixedPrecisionPolicy(param_dtype=_DTYPES[request.run.precision]),
    }
    if settings["offload"]:
        options["offload_policy"] = fsdp.CPUOffloadPolicy(pin_memory=request.device.has_cards)
    for module in (*model.blocks, model):
        fsdp.fully_shard(module, **options)
    return model


def _ddp(model: Any, request: SoakRequest) -> Any:
    return torch.nn.parallel.DistributedDataParallel(model.to(request.device.name))


def _torch(request: SoakRequest) -> Trainer:
    model, run = _own_model(request), request.run
    torch.distributed.init_process_group(request.device.collectives, **_meeting(request))
    wrapped = {"fsdp1": _fsdp1, "fsdp2": _fsdp2, "ddp": _ddp}[run.framework](model, request)
    optimizer = torch.optim.AdamW(wrapped.parameters(), **run.settings["adamw"])
    # FSDP casts by itself.
    casts = run.framework == "ddp" and run.precision != "fp32"

    def forward(tokens: Any) -> Any:
        with torch.autocast(request.device.name, _DTYPES[run.precision]) if casts else contextlib.nullcontext():
            return wrapped(tokens)

    return Trainer(model, forward, torch.Tensor.backward, partial(_step, optimizer), optimizer, run.precision)


def _accelerate(request: SoakRequest) -> Trainer:
    from . import accelerated

    run = request.run
    if run.framework == "deepspeed":
        config, precision = _start_deepspeed(request)
    else:
        torch.distributed.init_process_group(request.device.collectives, **_meeting(request))
        config, precision = None, run.precision
    model, wrapped, optimizer, accelerator = accelerated.prepare(request, config, precision)
    innermost = getattr(wrapped, "basic_optimizer", optimizer)
    return Trainer(model, wrapped, accelerator.backward, partial(_step, optimizer), innermost, precision)


def _step(optimizer: Any) -> None:
    optimizer.step()
    optimizer.zero_grad()


def trainer_for(request: SoakRequest) -> Trainer:
    if request.run.by_accelerate:
        return _accelerate(request)
    if request.run.framework == "deepspeed":
        return _deepspeed(request)
    return _torch(request)
