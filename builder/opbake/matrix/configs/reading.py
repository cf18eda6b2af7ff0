"""Config files, read as DeepSpeed and Accelerate read them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hjson

from opbake.host.files import read_text
from opbake.matrix.yaml_document import parse_yaml
from opbake.model.errors import BadInput, InvalidValue
from opbake.model.problems import Problems

_ACCELERATE_KEYS = ("distributed_type", "compute_environment", "deepspeed_config", "fsdp_config")
_ACCELERATE_YAML = re.compile(rf"\A(?!\s*{{).*^ *({'|'.join(_ACCELERATE_KEYS)}):", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Config:
    tree: dict[str, Any]
    typed_as: dict[str, str] = field(default_factory=dict)
    """The user's own name for each setting that came from another format."""

    def get(self, dotted: str) -> Any:
        value: Any = self.tree
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def word(self, dotted: str) -> str:
        """A scalar in lower case, which JSON and YAML then spell alike. Empty if it is absent."""
        value = self.get(dotted)
        return "" if value is None else str(value).strip().lower()

    def is_on(self, dotted: str) -> bool:
        return self.word(dotted) in ("true", "1", "yes", "on")

    def quote(self, dotted: str) -> str:
        value = self.get(dotted)
        return f"{self.typed_as.get(dotted, dotted)} is {str(value).lower() if isinstance(value, bool) else value}"


def is_accelerate(config: Config) -> bool:
    return any(key in config.tree for key in _ACCELERATE_KEYS)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise InvalidValue(f"The key {key!r} appears twice, which DeepSpeed refuses.", "Keep one of them.")
        mapping[key] = value
    return mapping


def read_config(path: Path) -> Config:
    text, problems = read_text(path), Problems(path, "invalid-config")
    try:
        if path.suffix.lower() in (".yaml", ".yml") or _ACCELERATE_YAML.match(text):
            tree = parse_yaml(text, problems).plain()
        else:
            tree = hjson.loads(text, object_pairs_hook=_without_duplicates)
    except hjson.HjsonDecodeError as error:
        problems.stop(error.lineno, f"This is not valid JSON or Hjson: {error.msg}", "Check its quotes and braces.")
    except InvalidValue as invalid:
        raise BadInput("invalid-config", f"{path}: {invalid.message}", invalid.hint) from invalid
    except (RecursionError, IndexError, ValueError):
        problems.stop(1, "This is not valid JSON or Hjson.", "Check its quotes, comments and braces.")
    problems.raise_if_any()
    if not (tree and isinstance(tree, dict)):
        problems.stop(1, "The file holds no settings.", "Name a DeepSpeed or Accelerate config.")
    return Config(tree)
