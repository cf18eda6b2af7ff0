"""What the image's own DeepSpeed says of a config."""

from types import SimpleNamespace

from .probe_requests import ConfigQuestion


def parse(config: ConfigQuestion) -> None:
    """Parse a config and look up its optimizer and scheduler, as the engine does. Errors are DeepSpeed's own."""
    import torch
    from deepspeed.runtime import config as parser
    from deepspeed.runtime.engine import DeepSpeedEngine

    parser.dist = SimpleNamespace(get_rank=lambda: 0, get_world_size=lambda *_: config.ranks)
    parsed = parser.DeepSpeedConfig(config.settings)
    name = parsed.optimizer_name
    if name is not None and not DeepSpeedEngine._is_supported_optimizer(None, name):
        raise ValueError(f"{name} is not a supported DeepSpeed Optimizer")
    settings = parsed.scheduler_params or {}
    engine = SimpleNamespace(scheduler_name=lambda: parsed.scheduler_name, scheduler_params=lambda: settings)
    # A scheduler may have a rate for each of the script's parameter groups.
    count = max([1, *(len(value) for value in settings.values() if isinstance(value, list))])
    groups = [{"params": [torch.nn.Parameter(torch.zeros(1))]} for _ in range(count)]
    DeepSpeedEngine._scheduler_from_config(engine, torch.optim.AdamW(groups))
