"""Which settings a framework's error message is about, and what it tells the user to do."""

import re
from textwrap import shorten

_QUOTED_NAME = re.compile(r"""[`'"<]((?:--)?[a-z][a-z0-9]*(?:[_.][a-z0-9]+)+)(?=[`'"=:> ])|(?<![\w-])(--[a-z][\w-]+)""")
_CONFIG_KEY = re.compile(
    r"(?:stage3|zero|offload|allgather|reduce|sub_group|overlap|train|gradient|communication)_\w+"
    r"|\w+_(?:bucket_size|gradients)"
)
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
    return list(dict.fromkeys(named))[:_MAX_SETTINGS]


def instructions_in(message: str) -> str:
    """Quote the sentences that tell the user what to do, if the message has any."""
    sentences = " ".join(filter(_INSTRUCTION.search, re.split(r"(?<=[.!])\s+", message)))
    return f'The message advises: "{shorten(sentences, _MAX_INSTRUCTIONS)}" ' if sentences else ""
