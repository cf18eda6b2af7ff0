"""The notation in which signatures quote the tools' messages.

A message is literal text, in which a space stands for any white space and a quote for any kind of quote, with holes:

    {name}          one word or path, kept as `name`
    {name:REGEX}    what the expression matches, kept as `name`
    {:REGEX}        the same, not kept
    {...}           up to 200 characters of the line

A message starts with literal text, which makes the search for it many times faster.
"""

import re
from dataclasses import dataclass
from string import ascii_letters

_HOLE = re.compile(r"\{(\.\.\.|[a-z_]+|[a-z_]*:(?:[^{}]|\{[\d,]+\})+)\}")
_QUOTE = r"""(?:\\?['"`]|\xe2\x80[\x98\x99\x9c\x9d])"""
_LITERAL_FORMS = {" ": r"\s{1,40}", "'": _QUOTE, '"': _QUOTE, "`": _QUOTE}
_WORD = r"""[^\s'"`:,;()\\\x80-\xff]{1,200}"""
_GAP = r"[^\r\n]{0,200}?"
# A word at either end of a literal may be joined to its neighbour in the log, so only inner words are sure.
_INNER_WORD = re.compile(r"(?<=[^A-Za-z])[A-Za-z]+(?=[^A-Za-z])")
_ONLY_LETTERS = bytes(byte if chr(byte) in ascii_letters else ord(" ") for byte in range(256))


@dataclass(frozen=True)
class Message:
    pattern: re.Pattern[bytes]
    #: Text that lacks one of these cannot match.
    words: frozenset[bytes]


def compile_message(notation: str) -> Message:
    parts = _HOLE.split(notation)
    expression = "".join(_hole(part) if index % 2 else _literal(part) for index, part in enumerate(parts))
    words = (word.encode() for literal in parts[::2] for word in _INNER_WORD.findall(literal))
    return Message(re.compile(expression.encode()), frozenset(words))


def words_in(text: bytes) -> list[bytes]:
    return text.translate(_ONLY_LETTERS).split()


def _literal(text: str) -> str:
    return "".join(_LITERAL_FORMS.get(character) or re.escape(character) for character in text)


def _hole(inside: str) -> str:
    if inside == "...":
        return _GAP
    name, _, expression = inside.partition(":")
    return f"(?P<{name}>{expression or _WORD})" if name else f"(?:{expression})"
