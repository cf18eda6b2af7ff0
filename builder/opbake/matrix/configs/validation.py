"""Refuse a DeepSpeed config whose ops cannot be worked out, and list the flaws of one whose ops can."""

import re
from collections.abc import Iterator
from typing import Any

from opbake.matrix.configs import known_keys
from opbake.matrix.configs.config import FALSE_WORDS, TRUE_WORDS, UNPARSED_SWITCHES, Config, Flaw
from opbake.matrix.configs.known_keys import ZERO
from opbake.model.errors import InvalidValue
from opbake.model.ops import OPS
from opbake.model.text import suggest

FILL_IT_IN = "Fill in the template first, and give opbake the result."

# As shells, Jinja, Hydra, Python's formatting, CMake and documentation write them.
_PLACEHOLDER = re.compile(r"\$[{(A-Za-z_]|\{\{|\A(?:\{\w*\}|<[^<>]+>|%\(?\w+\)?[sd%]?|@\w+@|__\w+__|\?\?\?),?\Z")
# DeepSpeed takes any text in these, so a placeholder there is only suspicious.
_FREE_TEXT = re.compile(r"(?:path|dir|name|file|project|group|team|workspace|key|comment)\w*\Z")
_OFFLOAD_DEVICES = (f"{ZERO}.offload_optimizer.device", f"{ZERO}.offload_param.device")
_PARSED_SWITCHES = (
    "fp16.enabled",
    "bf16.enabled",
    "compile.deepcompile",
    f"{ZERO}.cpu_offload",
    f"{ZERO}.cpu_offload_param",
    *(name for op in OPS.values() for name in (*op.switches, *op.zero3_switches) if name not in UNPARSED_SWITCHES),
)


def is_placeholder(value: Any) -> bool:
    return isinstance(value, str) and bool(_PLACEHOLDER.search(value))


def refuse_placeholder(config: Config, setting: str) -> None:
    if is_placeholder(config.get(setting)):
        raise InvalidValue(f"{config.quote(setting)}, a placeholder that was not filled in.", FILL_IT_IN)


def validate(config: Config) -> None:
    for setting in _settings(config):
        if not _FREE_TEXT.search(setting):
            refuse_placeholder(config, setting)
    if not isinstance(config.get(ZERO), bool):
        _require_section(config, ZERO)
    for setting in known_keys.SECTIONS:
        _require_section(config, setting)
    for setting in _PARSED_SWITCHES:
        if config.word(setting) not in ("", "auto", *TRUE_WORDS, *FALSE_WORDS):
            raise InvalidValue(f"{config.quote(setting)}, but it must be true or false.", "Write one of them.")
    for setting in known_keys.NUMBERS:
        if not re.fullmatch(r"|auto|-?[\d.]+(e[-+]?\d+)?", config.word(setting)):
            raise InvalidValue(f"{config.quote(setting)}, but it must be a number.", 'Write a number, or "auto".')
    _require_choice(config, f"{ZERO}.stage", known_keys.STAGES)
    for setting in _OFFLOAD_DEVICES:
        _require_choice(config, setting, known_keys.DEVICES)
    _require_optimizer(config)


def flaws_of(config: Config) -> Iterator[Flaw]:
    yield from _removed(config)
    yield from _unknown_keys(config)
    yield from _wrong_case(config)
    if config.word(f"{ZERO}.cpu_offload") not in ("", "auto") and config.has_section(f"{ZERO}.offload_optimizer"):
        yield Flaw(f"{ZERO} has both cpu_offload and offload_optimizer.", "Remove cpu_offload.", fatal=True)
    if config.is_on("fp16.enabled") and config.is_on("bf16.enabled"):
        yield Flaw("fp16 and bf16 are both enabled.", "Enable only one of them.", fatal=True)
    for setting in UNPARSED_SWITCHES:
        if isinstance(config.get(setting), str) and config.is_on(setting) and config.word(setting) not in TRUE_WORDS:
            message = f'{setting} is the text "{config.get(setting)}". DeepSpeed takes any text there as true.'
            yield Flaw(message, "Write true or false, in lower case and without quotes.")
    for setting in _settings(config):
        if is_placeholder(config.get(setting)):
            yield Flaw(f"{config.quote(setting)}, which DeepSpeed takes literally.", FILL_IT_IN)


def _settings(config: Config) -> Iterator[str]:
    """Yield the dotted name of each value. DeepSpeed ignores top-level keys that it does not know."""
    pending = [(key, value) for key, value in config.tree.items() if key in known_keys.KEYS]
    for name, value in pending:
        if isinstance(value, dict):
            pending += ((f"{name}.{key}", child) for key, child in value.items())
        else:
            yield name


def _require_section(config: Config, setting: str) -> None:
    # Inside `zero_optimization`, DeepSpeed drops whatever is "auto".
    is_dropped = setting.startswith(f"{ZERO}.") and config.get(setting) == "auto"
    if not (config.get(setting) is None or config.has_section(setting) or is_dropped):
        example = '{"device": "cpu"}' if "offload" in setting else '{"key": value}'
        message = f"{config.quote(setting)}, but it must be a section of settings."
        raise InvalidValue(message, f"Write it in the form {example}, or leave it out.")


def _require_choice(config: Config, setting: str, known: tuple[str, ...]) -> None:
    if config.word(setting) not in ("", "auto", *known):
        hint = suggest(config.word(setting), known)
        if isinstance(config.get(setting), list):
            hint = "Give one value. A list is allowed only where autotuning.enabled is true."
        raise InvalidValue(f"{config.quote(setting)}, which DeepSpeed does not know.", hint)


def _require_optimizer(config: Config) -> None:
    of_class = re.fullmatch(r"(?:deepspeed)?(?:cpu|fused)_?(\w+)", config.word("optimizer.type"))
    if of_class and of_class[1] in known_keys.OPTIMIZERS:
        name = known_keys.OPTIMIZERS[of_class[1]]
        hint = f"Write {name}. DeepSpeed uses its CPU version if the optimizer is offloaded, and else the fused one."
        raise InvalidValue(f"{config.quote('optimizer.type')}, which DeepSpeed does not know.", hint)
    _require_choice(config, "optimizer.type", tuple(known_keys.OPTIMIZERS))


def _removed(config: Config) -> Iterator[Flaw]:
    for release, settings in known_keys.REMOVED.items():
        for setting in settings:
            section, _, key = setting.rpartition(".")
            parent = config.get(section) if section else config.tree
            if isinstance(parent, dict) and key in parent:
                message = f"DeepSpeed removed {setting} in {release}, and refuses a config that has this key."
                yield Flaw(message, f"Delete the key, or use a DeepSpeed older than {release}.", True, release)
    if known_keys.OPTIMIZERS.get(config.word("optimizer.type")) in known_keys.ONE_BIT_OPTIMIZERS:
        release = known_keys.ONE_BIT_REMOVED_IN
        message = f"{config.quote('optimizer.type')}, which DeepSpeed removed in {release} and no longer supports."
        yield Flaw(message, f"Use Adam, AdamW or Lamb, or a DeepSpeed older than {release}.", True, release)


def _unknown_keys(config: Config) -> Iterator[Flaw]:
    """List the keys that DeepSpeed refuses. Most are only warned of, because a later release may know them."""
    removed = {setting for settings in known_keys.REMOVED.values() for setting in settings}
    for section, known in known_keys.STRICT_SECTIONS.items():
        since = known_keys.DEEPCOMPILE_ADDED_IN if section == "compile" else "0"
        if not config.has_section(section):
            continue
        for key in config.get(section):
            setting = f"{section}.{key}"
            # DeepSpeed drops whatever is "auto" before it looks at the keys.
            if str(key).removeprefix("stage3_") in known.split() or setting in removed or config.get(setting) == "auto":
                continue
            if section == "compile" and key in known_keys.TORCH_COMPILE_KEYS:
                message = f"From {since} on, DeepSpeed refuses a config that has {setting}."
                yield Flaw(
                    message, "Delete the key, and pass torch.compile's options to engine.compile().", True, since
                )
            else:
                message = f"DeepSpeed 0.20.3 does not know {setting}, and refuses a config that has it."
                yield Flaw(message, "Correct its spelling or delete it, unless your release knows it.", since=since)


def _wrong_case(config: Config) -> Iterator[Flaw]:
    spellings = {setting: config.word(setting) for setting in _OFFLOAD_DEVICES}
    name = known_keys.OPTIMIZERS.get(config.word("optimizer.type"), "")
    if name in known_keys.TORCH_OPTIMIZERS:
        spellings["optimizer.type"] = name
    for setting, right in spellings.items():
        if right and config.get(setting) != right:
            yield Flaw(f"{config.quote(setting)}, and DeepSpeed needs the exact spelling.", f"Write {right}.", True)
