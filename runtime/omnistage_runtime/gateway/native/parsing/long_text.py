"""Builds a request's strings from pieces, and counts them against the memory budget.

Python stores a whole string at the width of its widest character, so one emoji makes it four times as large.
"""

import codecs
import sys
from collections.abc import Iterable, Iterator

from omnistage_runtime import bulk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.memory import budget

PIECE_BYTES = 64 << 10
"""The most data that one call into C handles. Such a call holds the GIL, which stops the event loop too."""
MAX_NON_ASCII_CHARACTERS = 8_000_000
"""The limit for one string. No route takes more text than this, and a longer file in base64 is all ASCII."""


def slices(data: bytes | bytearray, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """Yield `data[start:stop]` in pieces."""
    stop = len(data) if stop is None else stop
    for offset in range(start, stop, PIECE_BYTES):
        bulk.checkpoint()
        yield bytes(data[offset : min(offset + PIECE_BYTES, stop)])


def decode(pieces: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Yield the text of pieces that may be cut inside a character. Raises UnicodeDecodeError."""
    decoder = codecs.getincrementaldecoder(encoding)()
    for piece in pieces:
        yield decoder.decode(piece)
    yield decoder.decode(b"", final=True)


def cost(text: str) -> int:
    """Return the memory to reserve for a string.

    That covers the string, its cached UTF-8, and one copy, such as the file that is decoded from it.
    """
    if text.isascii():
        return 2 * len(text)
    return sys.getsizeof(text) + 2 * len(text.encode(errors="surrogatepass"))


class TextBuilder:
    """One string that arrives in pieces. Its `cost` stays reserved until the request ends."""

    def __init__(self, subject: str, param: str | None) -> None:
        """Start an empty string. `subject` and `param` say where it is in the request, for errors."""
        self._subject = subject
        self._param = param
        self._pieces: list[str] = []
        self._character_count = 0
        self._is_ascii = True

    def add(self, piece: str) -> None:
        self._character_count += len(piece)
        self._is_ascii = self._is_ascii and piece.isascii()
        if not self._is_ascii and self._character_count > MAX_NON_ASCII_CHARACTERS:
            limit = f"{MAX_NON_ASCII_CHARACTERS:,} characters"
            raise RequestError(f"{self._subject} holds a text of more than {limit}.", 413, self._param)
        budget.reserve(cost(piece))
        self._pieces.append(piece)

    def finish(self) -> str:
        pieces = self._pieces
        self._pieces = []
        if self._is_ascii or len(pieces) == 1:
            return "".join(pieces)
        # The joined string stores every character at the width of its widest one, which is up to four bytes.
        widest = 4 * self._character_count
        budget.reserve(widest)
        text = "".join(pieces)
        freed = sum(len(piece) if piece.isascii() else sys.getsizeof(piece) for piece in pieces)
        budget.release(widest + freed - sys.getsizeof(text))
        return text
