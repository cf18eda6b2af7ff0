"""Parse a training config's file, which is YAML, JSON or Hjson."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hjson

from opbake.host.files import read_text
from opbake.matrix.configs.validation import FILL_IT_IN
from opbake.matrix.yaml_document import Located, parse_yaml
from opbake.model.problems import InvalidFile, Problems

ACCELERATE_KEYS = ("distributed_type", "compute_environment", "deepspeed_config", "fsdp_config")

_YAML_KEY = re.compile(rf"^ *(?:deepspeed|strategy|{'|'.join(ACCELERATE_KEYS)}):", re.MULTILINE)
_TEMPLATE_TAG = re.compile(r"\{\{.{0,80}?\}\}|\{%.{0,80}?%\}|\$\{\w+\}")


@dataclass(frozen=True)
class Document:
    tree: dict[str, Any]
    as_text: dict[str, Any]
    """The same, with YAML's scalars left as text: `distributed_type: NO` is a name, not a boolean."""
    repeated_keys: tuple[str, ...]
    """The last value of each is the one in `tree`."""
    is_yaml: bool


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
