"""Splits a stream of text into sentences without markup, for speech in any language.

Language models write Markdown, HTML, LaTeX, think blocks and emoji, which a voice would spell out. The result
depends on the text alone, and not on how its stream is cut, since a resumed request must find it again.
"""

from collections.abc import AsyncIterable, AsyncIterator

from omnistage_runtime.processors import sentences
from omnistage_runtime.processors.normalization import characters, markdown, markup


async def split(pieces: AsyncIterable[str]) -> AsyncIterator[str]:
    """Yield the sentences that have something to say, as plain text."""
    async for sentence in sentences.split(markup.strip(pieces)):
        plain = markdown.RULES.apply(characters.normalize(sentence))
        if any(map(str.isalnum, plain)):
            yield plain.strip()
