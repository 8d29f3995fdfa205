"""Splits a stream of text into sentences without markup, for speech in any language.

Language models write Markdown, HTML, LaTeX, think blocks and emoji, which a voice would spell out. The result
does not depend on how the stream is divided into chunks, because a resumed request must find the same
sentences again.
"""

from collections.abc import AsyncIterable, AsyncIterator

from omnistage_runtime.processors import sentences
from omnistage_runtime.processors.normalization import characters, markdown, markup


async def split(pieces: AsyncIterable[str]) -> AsyncIterator[str]:
    """Yield each sentence as plain text. A sentence with no letter or digit is skipped."""
    async for sentence in sentences.split(markup.strip(pieces)):
        plain = markdown.RULES.apply(characters.normalize(sentence))
        if any(map(str.isalnum, plain)):
            yield plain.strip()
