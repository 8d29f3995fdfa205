"""Puts transcripts, and files for the model itself, where a conversation's media parts were."""

from collections.abc import AsyncIterable, Iterator

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError


async def fill(messages: list[Json], inputs: AsyncIterable[Chunk]) -> list[Json]:
    """Messages with plain text as content, or a list of strings and files in a message that has a file.

    In `messages` it is a list: a string for text, None for a transcript, and {"type": kind} for a file.
    """
    arrived = [chunk async for chunk in inputs]
    heard = [chunk.text for chunk in arrived if "file" not in chunk.tensors]
    wanted = sum(part is None for message in messages for part in message["content"])
    if len(heard) != wanted:
        raise RequestError(f"{len(heard)} transcripts arrived for {wanted} audio parts.", 500)
    texts, files = iter(heard), (chunk for chunk in arrived if "file" in chunk.tensors)
    return [message | {"content": _content(message["content"], texts, files)} for message in messages]


def _content(
    parts: list[str | Json | None], texts: Iterator[str], files: Iterator[Chunk]
) -> str | list[str | Chunk]:
    filled = [
        part if isinstance(part, str) else next(texts) if part is None else next(files) for part in parts
    ]
    plain = [part for part in filled if isinstance(part, str)]
    return "\n".join(plain) if len(plain) == len(filled) else filled
