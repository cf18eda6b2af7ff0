"""A training config after it has been read."""

from dataclasses import dataclass, field
from typing import Any

#: DeepSpeed tests these with a plain `if`, so any text in them is true, even "false". It parses its other switches.
UNPARSED_SWITCHES = (
    "optimizer.params.torch_adam",
    "zero_force_ds_cpu_optimizer",
    "aio.use_gds",
    "autotuning.enabled",
    "data_efficiency.data_routing.random_ltd.enabled",
)
TRUE_WORDS = ("true", "1", "yes", "on", "t", "y")
FALSE_WORDS = ("false", "0", "no", "off", "f", "n")


@dataclass(frozen=True)
class Flaw:
    """Something wrong with a config whose ops can still be worked out."""

    message: str
    fix: str
    fatal: bool = False
    """DeepSpeed stops at it."""
    since: str = "0"
    """The first DeepSpeed release to which it applies."""


@dataclass(frozen=True)
class Config:
    tree: dict[str, Any]
    typed_as: dict[str, str] = field(default_factory=dict)
    """The user's own name for each setting that came from another format."""
    flaws: tuple[Flaw, ...] = ()
    """What was wrong with the file, and no longer shows in `tree`."""

    def get(self, dotted: str) -> Any:
        value: Any = self.tree
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def word(self, dotted: str) -> str:
        """Return a scalar in lower case, which JSON and YAML then spell alike. It is empty if absent."""
        value = self.get(dotted)
        return "" if value is None else str(value).strip().lower()

    def is_on(self, dotted: str) -> bool:
        return bool(self.get(dotted)) if dotted in UNPARSED_SWITCHES else self.word(dotted) in TRUE_WORDS

    def has_section(self, dotted: str) -> bool:
        return isinstance(self.get(dotted), dict)

    def quote(self, dotted: str) -> str:
        value = self.get(dotted)
        return f"{self.typed_as.get(dotted, dotted)} is {str(value).lower() if isinstance(value, bool) else value}"
