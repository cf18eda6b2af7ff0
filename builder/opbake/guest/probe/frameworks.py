"""transformers and Accelerate, through their own DeepSpeed integration, on a tiny model with random weights."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import math
import os
import tempfile
from functools import partial
from typing import Any, Callable

from ..huggingface import random_llama, start_accelerate, training_arguments
from .isolation import Facts, isolated
from .on_device import start_torch
from .prebuilt import forbid_jit
from .probe_requests import Device, DeviceRequest

_VOCABULARY, _WIDTH, _DEPTH, _ROWS, _LENGTH = 64, 64, 2, 2, 16
_SAVE_AT, _STEPS = 2, 3
_AUTO = "auto"


def installed_frameworks() -> dict[str, str]:
    """Find the frameworks' versions. A mere folder of that name, such as one of configs, has no origin."""
    specs = map(importlib.util.find_spec, ("transformers", "accelerate"))
    return {spec.name: _version(spec.name) for spec in specs if spec and spec.origin}


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed, but on the path)"


class _Exercise:
    """`begin` is told each step before it starts, so that the host knows how far this got."""

    def __init__(self, device: Device, folder: str, begin: Callable[[str], None]) -> None:
        self.device, self.folder, self.begin = device, folder, begin

    def config(self) -> dict[str, Any]:
        """Write a config as people do, with the optimizer that the image has an op for."""
        built = importlib.import_module("deepspeed.git_version_info").installed_ops
        fused, offloads = built.get("fused_adam"), built.get("cpu_adam")
        offload = {"offload_optimizer": {"device": "cpu"}} if offloads and not fused else {}
        parameters = {"lr": _AUTO, "weight_decay": _AUTO, "torch_adam": not (fused or offloads)}
        return {
            **dict.fromkeys(("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_clipping"), _AUTO),
            "gradient_accumulation_steps": 1,
            "optimizer": {"type": "AdamW", "params": parameters},
            "zero_optimization": {"stage": 2, "reduce_bucket_size": _AUTO, "allgather_bucket_size": 1 << 20, **offload},
        }

    def rows(self) -> list[dict[str, Any]]:
        import torch

        tokens = torch.randint(_VOCABULARY, (_ROWS * _STEPS, _LENGTH))
        return [{"input_ids": row, "labels": row} for row in tokens]

    def start_rank(self) -> None:
        import deepspeed

        self.begin("starting a rank")
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", HCCL_SOCKET_IFNAME="lo")
        rendezvous = {"init_method": f"file://{self.folder}/rendezvous-{os.getpid()}", "rank": 0, "world_size": 1}
        deepspeed.init_distributed(auto_mpi_discovery=False, **rendezvous)
        start_accelerate(has_cards=self.device.has_cards, with_deepspeed=True)

    def forward(self) -> Any:
        self.begin("building a Llama")
        model = random_llama(_VOCABULARY, _WIDTH, _DEPTH)
        self.begin("one forward pass")
        batch = {name: row[None].to(self.device.name) for name, row in self.rows()[0].items()}
        _require_finite(model.to(self.device.name)(**batch).loss.item())
        return model

    def fill_in(self) -> None:
        self.begin("importing Trainer and its DeepSpeed integration")
        from transformers import Trainer, TrainingArguments  # noqa: F401
        from transformers.integrations.deepspeed import HfTrainerDeepSpeedConfig

        model = self.forward()
        self.begin('filling in "auto"')
        arguments = TrainingArguments(self.folder, use_cpu=True, report_to=[])
        config = HfTrainerDeepSpeedConfig(self.config())
        config.trainer_config_process(arguments)
        config.trainer_config_finalize(arguments, model, _STEPS)
        importlib.import_module("deepspeed.runtime.config").DeepSpeedConfig(config.config)

    def import_trainer(self) -> None:
        self.begin("importing Trainer")
        from transformers import LlamaForCausalLM, Trainer  # noqa: F401

    def with_trainer(self, *, resume: bool) -> None:
        self.import_trainer()
        from transformers import Trainer

        self.start_rank()
        self.begin("resuming from the checkpoint" if resume else "training a Llama and saving a checkpoint")
        first, last = (_SAVE_AT, _STEPS) if resume else (0, _SAVE_AT)
        settings = {"max_steps": last, "save_steps": _SAVE_AT, "per_device_train_batch_size": _ROWS}
        arguments = training_arguments(
            self.folder, has_cards=self.device.has_cards, deepspeed=self.config(), **settings
        )
        model, losses = random_llama(_VOCABULARY, _WIDTH, _DEPTH), []
        model.register_forward_hook(lambda _, __, output: losses.append(output.loss.item()))
        trainer = Trainer(model, arguments, train_dataset=self.rows())
        trainer.train(resume_from_checkpoint=resume)
        _require_finite(sum(losses))
        _require_steps(trainer.model_wrapped, last)
        if len(losses) != last - first:
            raise RuntimeError(f"Trainer took {len(losses)} steps from step {first} to step {last}")

    def select_plugin(self) -> None:
        self.begin("selecting Accelerate's DeepSpeed plugin")
        from accelerate import DeepSpeedPlugin

        plugin = DeepSpeedPlugin(hf_ds_config=self.config())
        # Accelerator does this as it starts, in the releases that have it.
        if hasattr(plugin, "select"):
            plugin.select(_from_accelerator_state=True)


def _require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise RuntimeError(f"the loss is {loss}")


def _require_steps(engine: Any, steps: int) -> None:
    """Count the engine's steps, as a framework that falls back to plain torch would pass every other test."""
    taken = getattr(engine, "global_steps", 0)
    if taken != steps:
        raise RuntimeError(f"DeepSpeed's engine took {taken} steps, not {steps}")


def exercise(
    device: Device, seconds: int, facts: Facts, *, can_train: bool, prepare: Callable[[], None] = lambda: None
) -> None:
    """Try the frameworks. `can_train` is false for a GPU image with no card. `prepare` starts each new process."""
    found = installed_frameworks()
    facts.tell("frameworks", "versions", found)
    with tempfile.TemporaryDirectory() as folder:
        run = _Exercise(device, folder, lambda step: facts.tell("frameworks", "steps", step, True))
        phases: list[Callable[[], object]]
        if "accelerate" not in found:
            phases = [run.forward] if found else []
        elif "transformers" not in found:
            phases = [run.select_plugin]
        elif can_train:
            # A run resumes in a new process, and Accelerate allows nothing else.
            phases = [partial(run.with_trainer, resume=resume) for resume in (False, True)]
        else:
            phases = [run.fill_in]

        def run_phases() -> None:
            for phase in phases:
                answer = isolated(partial(_in_order, prepare, phase), seconds)
                facts.tell("frameworks", "result", answer)
                if answer["status"] != "ok":
                    break

        if len(phases) < 2 or device.has_cards:
            run_phases()
            return
        # Importing is most of the time. It is shared only without a card, as a fork cannot use one that is open.
        imported = isolated(partial(_in_order, prepare, run.import_trainer, run_phases), seconds)
        if imported["status"] != "ok":
            facts.tell("frameworks", "result", imported)


def _in_order(*calls: Callable[[], object]) -> None:
    for call in calls:
        call()


def on_device(request: DeviceRequest) -> None:
    def prepare() -> None:
        start_torch(request.device)
        forbid_jit()

    os.environ.setdefault("DS_ACCELERATOR", request.device.name)
    exercise(request.device, request.seconds, Facts(), can_train=True, prepare=prepare)
