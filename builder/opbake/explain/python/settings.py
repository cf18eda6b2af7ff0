"""Which settings a framework's error message is about, and what it tells the user to do."""

import re
from textwrap import shorten

_QUOTED_NAME = re.compile(r"""[`'"<]((?:--)?[a-z][a-z0-9]*(?:[_.][a-z0-9]+)+)(?=[`'"=:> ])|(?<![\w-])(--[a-z][\w-]+)""")
_CONFIG_KEY = re.compile(
    r"(?:stage3|zero|offload|allgather|reduce|sub_group|overlap|train|gradient|communication)_\w+"
    r"|\w+_(?:bucket_size|gradients)"
)
# Messages also speak of a setting in plain words.
_TOPICS = {
    r"ZeRO[- ]?(?:stage|\d)|stage[- ]?\d": "zero_optimization.stage",
    r"offload|nvme": "offload_optimizer offload_param",
    r"batch[- ]size": "train_micro_batch_size_per_gpu",
    r"accumulation": "gradient_accumulation_steps",
    r"\boptimizer\b": "optimizer",
    r"\bscheduler\b": "scheduler",
    r"\b(?:fp16|float16|loss scal)": "fp16",
    r"\b(?:bf16|bfloat16)": "bf16",
    r"pipeline": "pipeline",
    r"intra parallel|hpz": "zero_optimization.zero_hpz_partition_size",
    r"swap": "nvme_path buffer_size buffer_count",
    r"tensor parallel|tp_size": "tensor_parallel",
}
_MAX_SETTINGS = 4
_INSTRUCTION = re.compile(
    r"\b(?:[Pp]lease|Try|Use|Set|Run|Consider|Make sure|You (?:can(?!')|need|must|should)|pip3? install)\b"
)
_MAX_INSTRUCTIONS = 300


def settings_in(message: str) -> list[str]:
    words = re.findall(r"[a-z]\w*_\w+", message)
    named = [word for word in words if _CONFIG_KEY.fullmatch(word)]
    named += [quoted or flag for quoted, flag in _QUOTED_NAME.findall(message)]
    named += re.findall(r"\b[a-z_]+\.[a-z_]+\(\)", message)
    topics = (settings for topic, settings in _TOPICS.items() if re.search(topic, message, re.IGNORECASE))
    return list(dict.fromkeys(named or " ".join(topics).split()))[:_MAX_SETTINGS]


def instructions_in(message: str) -> str:
    """The sentences that tell the user what to do, as a sentence of the fix. Empty if there are none."""
    sentences = " ".join(filter(_INSTRUCTION.search, re.split(r"(?<=[.!])\s+", message)))
    return f'The message advises: "{shorten(sentences, _MAX_INSTRUCTIONS)}" ' if sentences else ""
