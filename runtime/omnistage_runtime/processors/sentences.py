"""Regroups a stream of text into sentences, so that speech can begin before the text is finished.

The result does not depend on how the stream was cut into pieces.
"""

import re
from collections.abc import AsyncIterable, AsyncIterator

MAX_CHARS = 300

# A full stop counts only once the space after it has arrived: until then it may be part of "3.14".
_END = re.compile(r"""[.!?\u2026]+["')\]\u201d\u2019*]*(?=\s)|[\u3002\uff01\uff1f\n]""")
_NOT_AN_END = re.compile(r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|vs|e\.g|i\.e|[A-HJ-Z])|^\s*\d{1,2})\.$")
_PAUSES = (re.compile(r".*[,;:\uff0c](?=\s)", re.DOTALL), re.compile(r".*\s", re.DOTALL))


async def split(pieces: AsyncIterable[str]) -> AsyncIterator[str]:
    pending = ""
    async for piece in pieces:
        pending += piece
        while cut := _first_end(pending):
            sentence, pending = pending[:cut].strip(), pending[cut:]
            if sentence:
                yield sentence
    if pending.strip():
        yield pending.strip()


def _first_end(text: str) -> int:
    """Where the first sentence ends, or 0 if it has not yet. An overlong one ends at its last pause."""
    head = text[:MAX_CHARS]
    for match in _END.finditer(head):
        if not _NOT_AN_END.search(head[: match.end()]) or match[0] == "\n":
            return match.end()
    if len(text) <= MAX_CHARS:
        return 0
    return next((found.end() for pause in _PAUSES if (found := pause.match(head))), MAX_CHARS)
