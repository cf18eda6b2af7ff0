"""Which training runs make up a soak."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opbake.guest.soak.events import SHM_COMM
from opbake.matrix.configs import read_needed_ops
from opbake.matrix.configs.accelerate import deepspeed_config_of
from opbake.matrix.configs.reading import Config, is_accelerate, read_config
from opbake.model.accelerators import Accelerator
from opbake.model.choices import Required
from opbake.model.errors import BadInput
from opbake.model.ops import OPS, optimizer_op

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
class Run:
    title: str
    framework: str
    precision: str
    settings: dict[str, Any]
    """A DeepSpeed config, or the few options of FSDP."""
    ops: tuple[str, ...] = ()
    """The ops that it is meant to use. Only counted calls prove that it did."""
    locks_memory: bool = False
    by_accelerate: bool = False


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
        zero: dict[str, Any] = {
            "stage": self.stage,
            # The defaults would keep a model this small whole on every rank, and reserve gigabytes for it.
            "stage3_param_persistence_threshold": 0,
            **dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size"), 1 << 22),
            **({"reflow": {}} if self.reflow else {}),
        }
        title = f"ZeRO {self.stage} with {'torch ' if self.torch_adam else ''}{self.optimizer}"
        for name, device in (("optimizer", self.optimizer_device), ("param", self.parameter_device)):
            if device != "none":
                zero[f"offload_{name}"] = {"device": device, **({"nvme_path": "nvme"} if device == "nvme" else {})}
                title += f", offload_{name} {device}"
        parameters = {**_parameters(self.optimizer.lower()), **({"torch_adam": True} if self.torch_adam else {})}
        settings = {
            _ZERO: zero,
            "optimizer": {"type": self.optimizer, "params": parameters},
            "gradient_clipping": 1.0,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
            "steps_per_print": 1 << 40,
            **({"aio": {"use_gds": True}} if self.use_gds else {}),
        }
        return Run(
            title,
            "deepspeed",
            precision,
            settings,
            tuple(ops),
            "nvme" in (self.optimizer_device, self.parameter_device),
        )


def plan_runs(configs: Sequence[Path], ops: Collection[str], accelerator: Accelerator, required: Required) -> list[Run]:
    precision = "bf16" if accelerator.device_nodes else "fp32"
    runs = [_of_config(path, ops, precision, has_cards=bool(accelerator.device_nodes)) for path in configs] or list(
        _default(ops, precision)
    )
    return _covering(runs, ops, precision) if required is Required.SOAKED else runs


def check_soak_configs(configs: Sequence[Path]) -> None:
    for path in configs:
        _of_config(path, (), "fp32", has_cards=False)


def _default(ops: Collection[str], precision: str) -> Iterator[Run]:
    op = next((name for name in _LEADS_TO if name in ops), None)
    for stage in (2, 3):
        zero = _Zero(stage, *_LEADS_TO[op]) if op else _Zero(stage, torch_adam=True)
        yield zero.run(precision, [op] if op else [])


def _covering(runs: list[Run], ops: Collection[str], precision: str) -> list[Run]:
    """Adds what the ops need that the runs so far would leave unused."""
    unused = set(ops).difference(*(run.ops for run in runs))
    runs = runs + [_Zero(2, *_LEADS_TO[op]).run(precision, [op]) for op in _LEADS_TO if op in unused]
    if "async_io" in unused and "cpu_adam" in ops:
        runs.append(_Zero(3, "AdamW", "nvme").run(precision, ["cpu_adam", "async_io"]))
    if SHM_COMM in unused:
        runs = [replace(run, ops=(*run.ops, SHM_COMM)) if run.framework == "deepspeed" else run for run in runs]
    return runs


def _of_config(path: Path, ops: Collection[str], usual_precision: str, *, has_cards: bool) -> Run:
    certain = [name for name in read_needed_ops(path).certain if name in SOAKABLE_OPS]
    outer = read_config(path)
    config = deepspeed_config_of(outer, path) if is_accelerate(outer) else outer
    asked = [outer.word("mixed_precision"), *(n for n in ("bf16", "fp16") if config and config.is_on(f"{n}.enabled"))]
    is_open = config is not None and "auto" in (config.word("bf16.enabled"), config.word("fp16.enabled"))
    precision = next((each for each in asked if each in ("bf16", "fp16")), usual_precision if is_open else "fp32")
    if config is None:
        run = _without_deepspeed(outer, precision)
        # Accelerate has no FSDP for the CPU, so torch's is used directly there.
        return replace(run, by_accelerate=has_cards or run.framework == "ddp")
    zero = _zero_of(config, path)
    # Where the config leaves the optimizer to the script, the soak takes an Adam that the image has.
    adam = optimizer_op("Adam", offloaded=zero.optimizer_device != "none")
    if adam and zero.optimizer.lower() in ("adam", "adamw") and not (zero.torch_adam or zero.reflow):
        zero, certain = (zero, [*certain, adam.name]) if adam.name in ops else (replace(zero, torch_adam=True), certain)
    return replace(zero.run(precision, list(dict.fromkeys(certain))), by_accelerate=is_accelerate(outer))


def _zero_of(config: Config, path: Path) -> _Zero:
    def chosen(setting: str, absent: str, auto: str) -> str:
        return {"": absent, "auto": auto}.get(config.word(setting), str(config.get(setting)).strip())

    optimizer = chosen("optimizer.type", "AdamW", "AdamW")
    if optimizer.lower() not in _RATES:
        message = f"{path}: {config.quote('optimizer.type')}, with which the soak's model cannot be trained."
        raise BadInput("invalid-config", message, f"Soak under a config with one of: {', '.join(sorted(_RATES))}.")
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


def _without_deepspeed(accelerate: Config, precision: str) -> Run:
    if accelerate.word("distributed_type") != "fsdp":
        return Run("DDP", "ddp", precision, {"adamw": _parameters("adamw")})
    version = 2 if accelerate.word("fsdp_config.fsdp_version") == "2" else 1
    strategy = {accelerate.word(f"fsdp_config.fsdp_{key}") for key in ("sharding_strategy", "reshard_after_forward")}
    settings = {
        "adamw": _parameters("adamw"),
        # Older files number the strategies, and 2 is SHARD_GRAD_OP.
        "reshard": not strategy & {"false", "2", "shard_grad_op"},
        "offload": accelerate.is_on("fsdp_config.fsdp_offload_params"),
    }
    return Run(f"FSDP {version}", f"fsdp{version}", precision, settings)
