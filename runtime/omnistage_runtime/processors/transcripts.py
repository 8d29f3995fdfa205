"""Puts transcripts where a conversation's audio parts were."""

from collections.abc import AsyncIterable

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError


async def fill(messages: list[Json], transcripts: AsyncIterable[Chunk]) -> list[Json]:
    """Messages with plain text as content. In `messages` it is a list, with None for each audio part."""
    heard = [chunk.text async for chunk in transcripts]
    wanted = sum(part is None for message in messages for part in message["content"])
    if len(heard) != wanted:
        raise RequestError(f"{len(heard)} transcripts arrived for {wanted} audio parts.", 500)
    texts = iter(heard)
    return [
        message | {"content": "\n".join(next(texts) if part is None else part for part in message["content"])}
        for message in messages
    ]
