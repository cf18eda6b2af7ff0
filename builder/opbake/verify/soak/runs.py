"""Which training runs make up a soak."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opbake.guest.soak.soak_request import SHM_COMM, Run
from opbake.matrix.configs.config import TRUE_WORDS
from opbake.model.accelerators import Accelerator
from opbake.model.choices import Required
from opbake.model.errors import BadInput
from opbake.model.ops import OPS, optimizer_op
from opbake.verify.training_config import TrainingConfig

_ZERO = "zero_optimization"
# Rates at which each optimizer learns the soak's task. A config's own rate is tuned for another model.
_RATES = {
    **dict.fromkeys(("adam", "adamw", "adamax", "nadam", "rmsprop", "muon"), 1e-3),
    **dict.fromkeys(("adagrad", "radam", "lamb", "adafactor"), 1e-2),
    **dict.fromkeys(("sgd", "asgd"), 0.3),
    "lion": 3e-4,
    "adadelta": 1.0,
}
# What leads DeepSpeed to each op: the optimizer, and where its state is offloaded to. The first is the default.
_LEADS_TO = {
    op.name: (op.optimizers[0], "cpu" if op.offloads else "none")
    for op in OPS.values()
    if op.optimizers and not op.reflow
}
SOAKABLE_OPS = frozenset(op.name for op in OPS.values() if op.optimizers or op.soakable)


def _parameters(optimizer: str) -> dict[str, float]:
    # Left alone, the noise would make the weights grow until a long soak overflows fp16.
    decay = {"weight_decay": 0.1} if optimizer in ("adam", "adamw", "lion", "lamb") else {}
    return {"lr": _RATES[optimizer], **decay}


@dataclass(frozen=True)
class _Zero:
    stage: int
    optimizer: str = "AdamW"
    optimizer_device: str = "none"
    parameter_device: str = "none"
    torch_adam: bool = False
    reflow: bool = False
    use_gds: bool = False

    def run(self, precision: str, ops: Sequence[str]) -> Run:
        # The defaults would keep a model this small whole on every rank, and reserve gigabytes for it.
        zero: dict[str, Any] = {"stage": self.stage, "stage3_param_persistence_threshold": 0}
        zero |= dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size"), 1 << 22)
        title = f"ZeRO {self.stage} with {'torch ' if self.torch_adam else ''}{self.optimizer}"
        offloads = {"offload_optimizer": self.optimizer_device, "offload_param": self.parameter_device}
        for section, device in offloads.items():
            if device != "none":
                zero[section] = {"device": device, "nvme_path": "nvme"} if device == "nvme" else {"device": device}
                title += f", {section} {device}"
        parameters = _parameters(self.optimizer.lower())
        settings = {
            _ZERO: zero,
            "optimizer": {"type": self.optimizer, "params": parameters},
            "gradient_clipping": 1.0,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
            "steps_per_print": 1 << 40,
        }
        if self.reflow:
            zero["reflow"] = {}
        if self.torch_adam:
            parameters["torch_adam"] = True
        if self.use_gds:
            settings["aio"] = {"use_gds": True}
        return Run(title, "deepspeed", precision, settings, tuple(ops), locks_memory="nvme" in offloads.values())


def plan_runs(
    configs: Sequence[TrainingConfig], ops: Collection[str], accelerator: Accelerator, required: Required
) -> list[Run]:
    """Plan one run for each config, or else ZeRO 2 and 3."""
    has_cards = bool(accelerator.device_nodes)
    precision = "bf16" if has_cards else "fp32"
    runs = [_of_config(config, ops, precision, has_cards=has_cards) for config in configs]
    runs = runs or list(_default(ops, precision))
    return _covering(runs, ops, precision) if required is Required.SOAKED else runs


def check_soak_configs(paths: Sequence[Path]) -> None:
    """Refuse a config that the soak cannot train with, before any other work."""
    for path in paths:
        _of_config(TrainingConfig.read(path), (), "fp32", has_cards=False)


def _default(ops: Collection[str], precision: str) -> Iterator[Run]:
    op = next((name for name in _LEADS_TO if name in ops), None)
    for stage in (2, 3):
        if op:
            yield _Zero(stage, *_LEADS_TO[op]).run(precision, [op])
        else:
            yield _Zero(stage, torch_adam=True).run(precision, [])


def _covering(runs: list[Run], ops: Collection[str], precision: str) -> list[Run]:
    """Add what the ops need that the runs so far would leave unused."""
    unused = set(ops).difference(*(run.ops for run in runs))
    runs = runs + [_Zero(2, *_LEADS_TO[op]).run(precision, [op]) for op in _LEADS_TO if op in unused]
    if "async_io" in unused and "cpu_adam" in ops:
        runs.append(_Zero(3, "AdamW", "nvme").run(precision, ["cpu_adam", "async_io"]))
    if SHM_COMM in unused:
        runs = [replace(run, ops=(*run.ops, SHM_COMM)) if run.framework == "deepspeed" else run for run in runs]
    return runs


def _of_config(config: TrainingConfig, ops: Collection[str], usual_precision: str, *, has_cards: bool) -> Run:
    precision = _precision_of(config, usual_precision)
    if config.deepspeed is None:
        run = _without_deepspeed(config.accelerate or {}, precision)
        # Accelerate has no FSDP for the CPU, so torch's is used directly there.
        return replace(run, by_accelerate=has_cards or run.framework == "ddp")
    zero = _zero_of(config)
    used = [name for name in config.needs.certain if name in SOAKABLE_OPS]
    # Where the config leaves the optimizer to the script, the soak takes an Adam that the image has.
    adam = optimizer_op("Adam", offloaded=zero.optimizer_device != "none")
    if adam and zero.optimizer.lower() in ("adam", "adamw") and not (zero.torch_adam or zero.reflow):
        if adam.name not in ops:
            zero = replace(zero, torch_adam=True)
        elif adam.name not in used:
            used.append(adam.name)
    return replace(zero.run(precision, used), by_accelerate=config.by_accelerate)


def _precision_of(config: TrainingConfig, usual: str) -> str:
    enabled = [name for name in ("bf16", "fp16") if config.settings.is_on(f"{name}.enabled")]
    for asked in ((config.accelerate or {}).get("mixed_precision"), *enabled):
        if asked in ("bf16", "fp16"):
            return asked
    is_open = "auto" in (config.settings.word("bf16.enabled"), config.settings.word("fp16.enabled"))
    return usual if is_open else "fp32"


def _zero_of(training: TrainingConfig) -> _Zero:
    config = training.settings

    def chosen(setting: str, absent: str, auto: str) -> str:
        return {"": absent, "auto": auto}.get(config.word(setting), str(config.get(setting)).strip())

    optimizer = chosen("optimizer.type", "AdamW", "AdamW")
    if optimizer.lower() not in _RATES:
        message = f"{training.name}: {config.quote('optimizer.type')}, with which the soak's model cannot be trained."
        fix = f"Soak with `opbake verify --config FILE`, under a config with one of: {', '.join(sorted(_RATES))}."
        raise BadInput("invalid-config", message, fix)
    # For `auto`, these are the values that Accelerate fills in unless it is told others.
    stage = int(chosen(f"{_ZERO}.stage", "0", "2"))
    offload = "cpu" if config.is_on(f"{_ZERO}.cpu_offload") else "none"
    return _Zero(
        stage,
        optimizer,
        chosen(f"{_ZERO}.offload_optimizer.device", offload, "none").lower(),
        chosen(f"{_ZERO}.offload_param.device", "none", "none").lower() if stage == 3 else "none",
        torch_adam=config.is_on("optimizer.params.torch_adam"),
        reflow=config.get(f"{_ZERO}.reflow") is not None and config.get(f"{_ZERO}.zenflow") is None,
        use_gds=config.is_on("aio.use_gds"),
    )


def _without_deepspeed(accelerate: Mapping[str, str], precision: str) -> Run:
    if accelerate.get("distributed_type") != "fsdp":
        return Run("DDP", "ddp", precision, {"adamw": _parameters("adamw")})
    version = 2 if accelerate.get("fsdp_config.fsdp_version") == "2" else 1
    strategy = {accelerate.get(f"fsdp_config.fsdp_{key}") for key in ("sharding_strategy", "reshard_after_forward")}
    settings = {
        "adamw": _parameters("adamw"),
        # Older files number the strategies, and 2 is SHARD_GRAD_OP.
        "reshard": not strategy & {"false", "2", "shard_grad_op"},
        "offload": accelerate.get("fsdp_config.fsdp_offload_params") in TRUE_WORDS,
    }
    return Run(f"FSDP {version}", f"fsdp{version}", precision, settings)
