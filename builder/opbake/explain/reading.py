"""A log in whatever form it was saved, as blocks of plain UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any, cast

import zstandard

from opbake.host.files import encoding_of
from opbake.model.errors import BadInput

BLOCK_BYTES = 1 << 19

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
        self._stream = stream
        self.damage = ""

    def blocks(self) -> Iterator[bytes]:
        return map(_plain, _cut_between_words(_as_utf8(self._unpacked())))

    def _unpacked(self) -> Iterator[bytes]:
        head = self._stream.read(8)
        whole = io.BufferedReader(_Rewound(head, self._stream), BLOCK_BYTES)
        unpacker, block = _unpacker(head, whole), bytearray()
        try:
            # Small reads, so that all that precedes the damage in an archive is kept.
            while piece := (unpacker or whole).read1(BLOCK_BYTES // 4):
                block += piece
                if len(block) >= BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
            if not unpacker:
                raise
            self.damage = str(error)
        yield bytes(block)


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, as a pipe cannot seek."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto(buffer)


def _unpacker(head: bytes, stream: IO[bytes]) -> io.BufferedIOBase | None:
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream, mode="rb")
    if re.match(rb"BZh[1-9]1AY&", head):
        return bz2.BZ2File(stream)
    if head.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(stream)
    if head.startswith(zstandard.FRAME_HEADER):
        return cast(io.BufferedIOBase, zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True))
    if head.startswith((b"PK\x03\x04", b"7z\xbc\xaf")):
        raise BadInput(
            "not-a-log",
            "This is an archive of files, not a log.",
            "Unpack it, or pipe its text in: `unzip -p logs.zip | opbake explain -`.",
        )
    return None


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
