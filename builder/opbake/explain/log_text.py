"""A log in whatever form it was saved, as blocks of plain UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from opbake.host.files import encoding_of
from opbake.model.errors import BadInput

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

BLOCK_BYTES = 1 << 19

_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_ESCAPE_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]{0,40}[@-~]|\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\)|\(B)")
# JSON, Python's repr, syslog and `cat -v` each spell the escape character out; tickets have no-break spaces.
_RESPELLINGS = (
    *((spelt + b"[", b"\x1b[") for spelt in (rb"\u001b", rb"\x1b", b"#033", b"^[")),
    ("\u00a0".encode(), b" "),
    (b"\0", b""),
)
_LONGEST_ESCAPE = 256


class LogText:
    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream: Any = stream
        self.damage = ""

    def blocks(self) -> Iterator[bytes]:
        return map(_plain, _cut_between_words(_as_utf8(self._unpacked())))

    def _unpacked(self) -> Iterator[bytes]:
        saved = io.BufferedReader(self._stream)
        head = saved.peek()
        if head.startswith((b"PK\x03\x04", b"7z\xbc\xaf")):
            fix = "Unpack it, or pipe its text in: `unzip -p logs.zip | opbake explain -`."
            raise BadInput("not-a-log", "This is an archive of files, not a log.", fix)
        log = saved
        for magic, opener in _OPENERS.items():
            if head.startswith(magic):
                log = opener(saved)
        block = bytearray()
        with saved:
            try:
                # Small reads, so that all that precedes the damage in an archive is kept.
                while piece := log.read1(BLOCK_BYTES // 4):
                    block += piece
                    if len(block) >= BLOCK_BYTES:
                        yield bytes(block)
                        block.clear()
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                if log is saved:
                    raise
                self.damage = str(error)
        yield bytes(block)


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks)
    whole, encoding = chain([first], blocks), encoding_of(first[:4096])
    # Signatures are ASCII, so a log in any narrow encoding is searched as it is.
    if not encoding.startswith(("utf-16", "utf-32")):
        return whole
    return (text.encode() for text in codecs.iterdecode(whole, encoding, "replace"))


def _cut_between_words(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Move each cut back to a space, so that it splits no escape sequence and no character."""
    rest = b""
    for block in blocks:
        text = rest + block
        cut = text.rfind(b" ", -_LONGEST_ESCAPE) + 1 or len(text)
        yield text[:cut]
        rest = text[cut:]
    yield rest


def _plain(block: bytes) -> bytes:
    for spelt, meant in _RESPELLINGS:
        # Looking for one byte is far quicker than looking for several.
        if spelt[0] in block:
            block = block.replace(spelt, meant)
    return _ESCAPE_SEQUENCE.sub(b"", block) if b"\x1b" in block else block
