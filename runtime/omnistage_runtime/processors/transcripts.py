"""Replaces the media parts of a conversation with their transcripts, or with files for the model itself."""

from collections.abc import AsyncIterable, Iterator

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError


async def fill(messages: list[Json], inputs: AsyncIterable[Chunk]) -> list[Json]:
    """Return the messages with the transcripts and the files of `inputs` filled in.

    In `messages`, each `content` is a list. A string in it is text, None stands for a transcript, and
    {"type": kind} stands for a file. In the result, `content` is plain text, or a list of strings and files
    if the message has a file.
    """
    arrived = [chunk async for chunk in inputs]
    transcripts = [chunk.text for chunk in arrived if "file" not in chunk.tensors]
    expected = sum(part is None for message in messages for part in message["content"])
    if len(transcripts) != expected:
        raise RequestError(f"{len(transcripts)} transcripts arrived for {expected} audio parts.", 500)
    texts = iter(transcripts)
    files = (chunk for chunk in arrived if "file" in chunk.tensors)
    return [message | {"content": _content(message["content"], texts, files)} for message in messages]


def _content(
    parts: list[str | Json | None], texts: Iterator[str], files: Iterator[Chunk]
) -> str | list[str | Chunk]:
    filled: list[str | Chunk] = []
    for part in parts:
        if isinstance(part, str):
            filled.append(part)
        elif part is None:
            filled.append(next(texts))
        else:
            filled.append(next(files))
    plain = [part for part in filled if isinstance(part, str)]
    return "\n".join(plain) if len(plain) == len(filled) else filled
