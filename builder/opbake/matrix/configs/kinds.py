"""Which program a config file is for, and its settings as that program reads them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import hjson

from opbake.host.files import read_text
from opbake.matrix.configs.config import Config, Flaw
from opbake.matrix.configs.known_keys import NUMBERS, ZERO, is_deepspeed_config
from opbake.matrix.configs.validation import FILL_IT_IN, refuse_placeholder, validate
from opbake.matrix.yaml_document import Located, parse_yaml
from opbake.model.errors import BadInput, InvalidValue
from opbake.model.problems import InvalidFile, Problems

_RECIPE_KEYS = ("deepspeed", "deepspeed_config")
ACCELERATE_KEYS = ("distributed_type", "compute_environment", "deepspeed_config", "fsdp_config")

_YAML_KEY = re.compile(rf"^ *(?:deepspeed|{'|'.join(ACCELERATE_KEYS)}):", re.MULTILINE)
_TEMPLATE_TAG = re.compile(r"\{\{.{0,80}?\}\}|\{%.{0,80}?%\}|\$\{\w+\}")


@dataclass(frozen=True)
class Document:
    tree: dict[str, Any]
    as_text: dict[str, Any]
    """The same, with YAML's scalars left as text: `distributed_type: NO` is a name, not a boolean."""
    repeated_keys: tuple[str, ...]
    """The last value of each is the one in `tree`."""
    is_yaml: bool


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
        if setting := _recipe_setting(document.tree):
            return _of_recipe(Config(document.tree, flaws=flaws), setting, path)
        config = Config(document.as_text, flaws=flaws)
        if is_accelerate(config):
            return config
        if document.repeated_keys and not document.is_yaml:
            message = f"The key {document.repeated_keys[0]!r} appears twice, which DeepSpeed refuses."
            raise InvalidValue(message, "Keep one of them.")
        if not is_deepspeed_config(document.tree):
            message = "This is not a DeepSpeed config, an Accelerate config, or a recipe with a `deepspeed` key."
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


def _recipe_setting(tree: dict[str, Any]) -> str | None:
    """Find where a recipe names its DeepSpeed config: at the top, or in a section such as `training_args`."""
    if tree.keys() & {ZERO, "distributed_type", "compute_environment"}:
        return None
    sections = {"": tree} | {f"{name}.": value for name, value in tree.items() if isinstance(value, dict)}
    found = {prefix + key: keys[key] for prefix, keys in sections.items() for key in _RECIPE_KEYS if key in keys}
    for setting, value in found.items():
        if (isinstance(value, str) and value) or (isinstance(value, dict) and value.keys() & {ZERO, "optimizer"}):
            return setting
    return next((setting for setting, value in found.items() if not value), None)


def _of_recipe(recipe: Config, setting: str, path: Path) -> Config:
    if not recipe.get(setting):
        # Such a recipe runs as this Accelerate config does.
        uses_fsdp = recipe.get("fsdp") or recipe.get("fsdp_config")
        return Config({"distributed_type": "FSDP" if uses_fsdp else "NO"})
    if recipe.has_section(setting):
        return _of_deepspeed(recipe.get(setting), recipe.flaws)
    return read_named_config(recipe, setting, path)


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


def read_document(path: Path) -> Document:
    text, problems = read_text(path), Problems(path, "invalid-config")
    is_yaml = path.suffix.lower() in (".yaml", ".yml") or bool(_YAML_KEY.search(text) and text.lstrip()[0] != "{")
    repeated: list[str] = []
    if is_yaml:
        root = _parse_yaml(text, problems, repeated)
        tree, as_text = root.typed(), root.plain()
    else:
        tree = as_text = _parse_hjson(text, problems, repeated)
    if not (tree and isinstance(tree, dict)):
        problems.stop(1, "The file holds no settings.", "Name a DeepSpeed config, an Accelerate config or a recipe.")
    return Document(tree, as_text, tuple(dict.fromkeys(repeated)), is_yaml)


def _parse_yaml(text: str, problems: Problems, repeated: list[str]) -> Located:
    try:
        root = parse_yaml(text, problems, repeated.append)
        problems.raise_if_any()
    except InvalidFile:
        _refuse_template(text, problems)
        raise
    return root


def _parse_hjson(text: str, problems: Problems, repeated: list[str]) -> Any:
    def mapping_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        repeated.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        return dict(pairs)

    try:
        return hjson.loads(text, object_pairs_hook=mapping_of)
    except hjson.HjsonDecodeError as error:
        _refuse_template(text, problems)
        problems.stop(error.lineno, f"This is not valid JSON or Hjson: {error.msg}", "Check its quotes and braces.")
    except (RecursionError, IndexError, ValueError):
        problems.stop(1, "This is not valid JSON or Hjson.", "Check its quotes, comments and braces.")


def _refuse_template(text: str, problems: Problems) -> None:
    """Report a placeholder, which says more than the syntax error that it causes outside quotes."""
    if tag := _TEMPLATE_TAG.search(text):
        line = text.count("\n", 0, tag.start()) + 1
        problems.stop(line, f"{tag[0]} is a placeholder that was not filled in.", FILL_IT_IN)
