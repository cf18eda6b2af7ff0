"""Which program a config file is for, and its settings as that program reads them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from opbake.matrix.configs.config import Config, Flaw
from opbake.matrix.configs.document import ACCELERATE_KEYS, Document, read_document
from opbake.matrix.configs.known_keys import NUMBERS, ZERO, is_deepspeed_config
from opbake.matrix.configs.presets import LIGHTNING_STRATEGIES, SWIFT_PRESETS, generated_config
from opbake.matrix.configs.validation import refuse_placeholder, validate
from opbake.model.errors import BadInput, InvalidValue
from opbake.model.text import suggest

_RECIPE_KEYS = ("deepspeed", "deepspeed_config")
_OTHER_STRATEGY = re.compile(r"auto|dp|ddp\w*|fsdp\w*|.*\.(?:ddp|fsdp)strategy")


@contextmanager
def errors_in(path: Path) -> Iterator[None]:
    """Report a wrong value as an error in this file."""
    try:
        yield
    except InvalidValue as invalid:
        raise BadInput("invalid-config", f"{path}: {invalid.message}", invalid.hint) from invalid


def is_accelerate(config: Config) -> bool:
    return any(key in config.tree for key in ACCELERATE_KEYS)


def read_config(path: Path) -> Config:
    """Read an Accelerate config or a DeepSpeed config. For a recipe, read the DeepSpeed config that it names."""
    document = read_document(path)
    flaws = _repeats(document, path)
    with errors_in(path):
        if of_recipe := _of_recipe(Config(document.tree, flaws=flaws), path):
            return of_recipe
        config = Config(document.as_text, flaws=flaws)
        if is_accelerate(config):
            return config
        if document.repeated_keys and not document.is_yaml:
            message = f"The key {document.repeated_keys[0]!r} appears twice, which DeepSpeed refuses."
            raise InvalidValue(message, "Keep one of them.")
        if not is_deepspeed_config(document.tree):
            message = (
                "This is not a DeepSpeed config, an Accelerate config, or a recipe with `deepspeed` or `strategy`."
            )
            raise InvalidValue(message, "Name the file that you pass to --deepspeed or to Accelerate's --config_file.")
        return _of_deepspeed(document.tree, flaws)


def read_named_config(parent: Config, setting: str, parent_path: Path) -> Config:
    """Read the config that another names. As in Accelerate and transformers, a repeated key's last value wins."""
    refuse_placeholder(parent, setting)
    path = _find(parent, setting, parent_path)
    document = read_document(path)
    if not is_deepspeed_config(document.tree):
        raise InvalidValue(f"{parent.quote(setting)}, which is not a DeepSpeed config.", "Correct the path.")
    with errors_in(path):
        return _of_deepspeed(document.tree, (*parent.flaws, *_repeats(document, path)))


def _repeats(document: Document, path: Path) -> tuple[Flaw, ...]:
    return tuple(
        Flaw(f"The key {key!r} appears twice in {path.name}, and the last value is used.", "Keep one of them.")
        for key in document.repeated_keys
    )


def _of_recipe(recipe: Config, path: Path) -> Config | None:
    """Read the config that a recipe trains with. Return None if this is no recipe."""
    if recipe.tree.keys() & {ZERO, "distributed_type", "compute_environment"}:
        return None
    settings = _settings_called(recipe, _RECIPE_KEYS)
    for setting in settings:
        value = recipe.get(setting)
        if isinstance(value, str) and value in SWIFT_PRESETS:
            return replace(generated_config(SWIFT_PRESETS[value], f"ms-swift's {value}"), flaws=recipe.flaws)
        if (isinstance(value, str) and value) or (isinstance(value, dict) and value.keys() & {ZERO, "optimizer"}):
            return _held_or_named(recipe, setting, path)
    for setting in _settings_called(recipe, ("strategy",)):
        if config := _of_strategy(recipe, setting, path):
            return config
    if any(not recipe.get(setting) for setting in settings):
        return _without_deepspeed(uses_fsdp=bool(recipe.get("fsdp") or recipe.get("fsdp_config")))
    return None


def _settings_called(recipe: Config, keys: tuple[str, ...]) -> list[str]:
    """Find these keys at the top, or in a section such as `training_args` or `trainer`."""
    sections = {"": recipe.tree} | {f"{name}.": value for name, value in recipe.tree.items() if isinstance(value, dict)}
    return [prefix + key for prefix, section in sections.items() for key in keys if key in section]


def _of_strategy(recipe: Config, setting: str, path: Path) -> Config | None:
    """Read Lightning's strategy: a name, or a class with its arguments as LightningCLI or Hydra writes it."""
    refuse_placeholder(recipe, setting)
    name = recipe.word(f"{setting}.class_path") or recipe.word(f"{setting}._target_") or recipe.word(setting)
    if _OTHER_STRATEGY.fullmatch(name):
        return _without_deepspeed(uses_fsdp="fsdp" in name)
    if name.endswith("deepspeedstrategy"):
        section = f"{setting}.init_args" if recipe.has_section(f"{setting}.init_args") else setting
        if recipe.get(f"{section}.config"):
            return _held_or_named(recipe, f"{section}.config", path)
        config = generated_config(recipe.get(section) if recipe.has_section(section) else {}, setting)
    elif name in LIGHTNING_STRATEGIES:
        config = generated_config(LIGHTNING_STRATEGIES[name], f"Lightning's {name}")
    elif name.startswith("deepspeed"):
        raise InvalidValue(
            f"{recipe.quote(setting)}, which Lightning does not know.", suggest(name, LIGHTNING_STRATEGIES)
        )
    else:
        return None
    validate(config)
    return replace(config, flaws=recipe.flaws)


def _held_or_named(recipe: Config, setting: str, path: Path) -> Config:
    if recipe.has_section(setting):
        return _of_deepspeed(recipe.get(setting), recipe.flaws)
    return read_named_config(recipe, setting, path)


def _without_deepspeed(*, uses_fsdp: bool) -> Config:
    """Make the Accelerate config that runs as such a recipe does."""
    return Config({"distributed_type": "FSDP" if uses_fsdp else "NO"})


def _of_deepspeed(tree: dict[str, Any], flaws: tuple[Flaw, ...]) -> Config:
    config = Config(tree, flaws=flaws)
    if config.is_on("autotuning.enabled"):
        config = replace(config, tree=_largest_experiment(tree))
    validate(config)
    return config


def _largest_experiment(tree: dict[str, Any]) -> dict[str, Any]:
    """Choose from the autotuner's lists. The highest stage, with offload, needs every op that the others do."""

    def chosen(value: Any) -> Any:
        if isinstance(value, list):
            return max(value, key=lambda choice: (bool(choice), str(choice)), default=None)
        return value

    experiment = tree | {key: chosen(tree[key]) for key in NUMBERS if key in tree}
    if isinstance(tree.get(ZERO), dict):
        zero = {key: chosen(value) for key, value in tree[ZERO].items()}
        experiment[ZERO] = zero | ({"stage": 3} if zero.get("stage") == "all" else {})
    return experiment


def _find(parent: Config, setting: str, parent_path: Path) -> Path:
    """Find a named file. Its path is relative to where training is launched, often the repository's root."""
    name = Path(str(parent.get(setting)))
    for candidate in (name, *(folder / name for folder in parent_path.absolute().parents)):
        # A name that is too long, or has an unknown user's `~`, is no file either.
        with suppress(OSError, RuntimeError):
            if candidate.expanduser().is_file():
                return candidate.expanduser()
    message = f"{parent.quote(setting)}, which is not in the working directory, beside this file or above it."
    raise InvalidValue(message, "Correct the path, or run this from the folder where you launch training.")
