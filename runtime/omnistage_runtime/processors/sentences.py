"""Regroups a stream of text into sentences, so that speech can begin before the text is finished.

The result does not depend on how the stream was divided into pieces. The text is not split where a sentence
end is ambiguous: a longer sentence only delays its audio, but a listener hears a wrong split.
"""

import re
from collections.abc import AsyncIterable, AsyncIterator

MAX_CHARS = 300

# A full stop counts only once the space after it has arrived: until then it may be part of "3.14".
_END = re.compile(
    r"""[.!?\u2026\u0964\u061f]+["')\]\u201d\u2019\u00bb*_]*(?=\s)"""
    r"|[\u3002\uff01\uff1f]++[\u300d\u300f\uff09\u201d*]*+(?=.)|[\n\r]"
)
_TITLES = r"Mr|Mrs|Ms|Dr|Prof|Rev|Gen|Sen|Gov|Capt|Lt|Sgt|Mt|vs|cf|e\.g|i\.e"
_ABBREVIATIONS = (
    "etc|al|approx|Inc|Ltd|Co|Corp|Dept|Jr|Sr|Ave|Rd|Blvd|Nos?|Figs?|Vol|Ch|Sec|Eq|pp?|ca|est|min|oz|lbs?|ft"
    "|tsp|tbsp|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec"
)
_OPENERS = "A|An|The|This|That|These|There|I|You|He|She|It|We|They|But|However|So|Then|If|In|What|When|How"
# Ambiguous endings, each with the text that must follow for the ending to end a sentence. "(?!)" matches
# nothing, so those endings never do.
_AMBIGUOUS_ENDS = [
    (re.compile(f"(?:{ending})$"), re.compile(following))
    for ending, following in (
        (rf"\b(?:{_TITLES})\.", "(?!)"),
        (r"^[\s\ufeff#>*_-]*(?:\d{1,3}|[a-z])\.[*_]*|:\s+1\.", "(?!)"),
        (r"\b(?:[A-HJ-Z]|St|(?:[A-Za-z]{1,2}\.)+[A-Za-z])\.", rf"\s+(?:{_OPENERS})[\s,'\u2019]"),
        (r"(?:\d|\b[nk])\)?!", r"\s+[^\s=+\u00d7\u00f7]"),  # A factorial.
        (rf"\b(?:{_ABBREVIATIONS})\.|\.\.|\u2026|[!?][\"')\u201d\u2019]", r"\s+[^\s\da-z]"),
    )
]
_PAUSES = (re.compile(r".*(?:[,;:](?=\s)|[\uff0c\u3001\uff1b])", re.DOTALL), re.compile(r".*\s", re.DOTALL))


async def split(pieces: AsyncIterable[str]) -> AsyncIterator[str]:
    """Yield each sentence of the stream as soon as it has ended."""
    pending = ""
    async for piece in pieces:
        pending += piece
        start = 0
        while length := _first_end(pending[start : start + MAX_CHARS + 1]):
            sentence = pending[start : start + length].strip()
            start += length
            if sentence:
                yield sentence
        pending = pending[start:]
    if pending.strip():
        yield pending.strip()


def _first_end(text: str) -> int:
    """Return where the first sentence ends, or 0 if it has not ended yet.

    A sentence of more than `MAX_CHARS` is ended at its last comma or other pause.
    """
    head = text[:MAX_CHARS]
    for match in _END.finditer(head):
        if match[0].isspace() or _is_end(head, match.end()):
            return match.end()
    if len(text) <= MAX_CHARS:
        return 0
    for pause in _PAUSES:
        if found := pause.match(head):
            return found.end()
    return MAX_CHARS


def _is_end(text: str, at: int) -> bool:
    for ending, following in _AMBIGUOUS_ENDS:
        if ending.search(text, 0, at):
            return bool(following.match(text, at))
    return True
