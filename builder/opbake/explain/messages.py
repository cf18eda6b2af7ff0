"""The notation in which signatures quote the tools' messages.

A message is literal text, in which a space stands for any white space and a quote for any kind of quote, with holes:

    {name}          one word or path, kept as `name`
    {name:REGEX}    what the expression matches, kept as `name`
    {:REGEX}        the same, not kept
    {...}           up to 200 characters of the line

A message starts with literal text, which makes the search for it many times faster.
"""

import re
from functools import cached_property
from string import ascii_letters, digits, whitespace

_HOLE = re.compile(r"\{(\.\.\.|[a-z_]+|[a-z_]*:(?:[^{}]|\{[\d,]+\})+)\}")
_QUOTE = r"""(?:\\?['"`]|\xe2\x80[\x98\x99\x9c\x9d])"""
_LITERAL_FORMS = {" ": r"\s{1,40}", "'": _QUOTE, '"': _QUOTE, "`": _QUOTE}
_WORD = r"""[^\s'"`:,;()\\\x80-\xff]{1,200}"""
_GAP = r"[^\r\n]{0,200}?"
_SPACES_AND_QUOTES = (whitespace + "\\'\"`\u2018\u2019\u201c\u201d").encode()
_ONLY_LETTERS = bytes(byte if chr(byte) in ascii_letters + "\n" else ord(" ") for byte in range(256))


class Digest:
    """What it takes to tell cheaply that most messages are not in a text."""

    def __init__(self, text: bytes) -> None:
        # Without their numbers most lines are repeats, which need not be split again.
        lines = set(_letters(text).split(b"\n"))
        self.words = set(b" ".join(lines).split())
        self.joined_words = b" ".join(self.words)
        self.squeezed = text.translate(None, _SPACES_AND_QUOTES)


class Message:
    def __init__(self, notation: str) -> None:
        self._parts = _HOLE.split(notation)
        literals = [_letters(literal.encode()) for literal in self._parts[::2]]
        # A word at either end of a literal may be part of a longer one in the log.
        self._whole_words = {word for literal in literals for word in literal.split(b" ")[1:-1] if word}
        parts = {word for literal in literals for word in literal.split()} - self._whole_words
        self._word_parts = sorted(parts, key=len, reverse=True)
        phrases = (literal.encode().translate(None, _SPACES_AND_QUOTES) for literal in self._parts[::2])
        self._phrases = sorted(phrases, key=len, reverse=True)

    def may_be_in(self, digest: Digest) -> bool:
        """Rule the message out cheaply, with three sieves from the cheapest on."""
        return (
            self._whole_words <= digest.words
            and all(part in digest.joined_words for part in self._word_parts)
            and all(phrase in digest.squeezed for phrase in self._phrases)
        )

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        parts = (_hole(part) if index % 2 else _literal(part) for index, part in enumerate(self._parts))
        return re.compile("".join(parts).encode())


def _letters(text: bytes) -> bytes:
    return text.translate(_ONLY_LETTERS, digits.encode())


def _literal(text: str) -> str:
    return "".join(_LITERAL_FORMS.get(character) or re.escape(character) for character in text)


def _hole(inside: str) -> str:
    if inside == "...":
        return _GAP
    name, _, expression = inside.partition(":")
    return f"(?P<{name}>{expression or _WORD})" if name else f"(?:{expression})"
