"""Converts the stages' chunks to the deltas of a chat response, and joins deltas into a message.

In a response with audio, the text is both the `content` and the audio's `transcript`. Clients read either.
"""

import base64
from collections.abc import Sequence

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.native.routes.chat import text_response

# Each audio delta is a multiple of this many bytes, so it holds whole 16-bit samples and needs no base64
# padding. A client can then decode the deltas one by one, or after it has joined them.
_UNPADDED_BYTES = 6
# The memory of the two dicts in one piece of a tool call.
_CALL_PIECE_BYTES = 512


def text_delta(chunk: Chunk, spoken: bool) -> Json:
    """Return the delta for a chunk of text, reasoning or tool calls. It is empty if there is none."""
    delta: Json = {"content": chunk.text} if chunk.text else {}
    if delta and spoken:
        delta["audio"] = {"transcript": chunk.text}
    for key in ("reasoning", "tool_calls"):
        if chunk.meta.get(key):
            delta[key] = chunk.meta[key]
    return delta


def logprobs(tokens: Sequence[Json], top: int) -> Json:
    """Return OpenAI's `logprobs` object for these tokens, with up to `top` alternatives for each."""
    content = [
        _token(token) | {"top_logprobs": [_token(other) for other in token["top_logprobs"][:top]]}
        for token in tokens
    ]
    return {"content": content, "refusal": None}


def _token(token: Json) -> Json:
    return {"token": token["token"], "logprob": token["logprob"], "bytes": list(token["token"].encode())}


class AudioDeltas:
    """Splits encoded audio into deltas whose base64 has no padding, except in the last one."""

    def __init__(self) -> None:
        self._remainder = b""

    def delta(self, data: bytes, last: bool = False) -> Json:
        data = self._remainder + data
        length = len(data) if last else len(data) - len(data) % _UNPADDED_BYTES
        self._remainder = data[length:]
        return {"audio": {"data": base64.b64encode(data[:length]).decode()}} if length else {}


class MessageBuilder:
    """Joins deltas into a message without its audio, and counts them against the memory budget."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {"content": [], "reasoning": []}
        self._call_pieces: list[Json] = []

    def add(self, delta: Json) -> None:
        for key, texts in self._texts.items():
            if key in delta:
                text_response.reserve_text(delta[key])
                texts.append(delta[key])
        for piece in delta.get("tool_calls", ()):
            budget.reserve(_CALL_PIECE_BYTES)
            text_response.reserve_text(piece.get("function", {}).get("arguments", ""))
            self._call_pieces.append(piece)

    def build(self) -> Json:
        text = "".join(self._texts["content"])
        calls = _join_tool_calls(self._call_pieces)
        optional = {"reasoning": "".join(self._texts["reasoning"]), "tool_calls": calls}
        extras = {key: value for key, value in optional.items() if value}
        content = None if calls and not text.strip() else text
        return {"role": "assistant", "content": content, "refusal": None, "annotations": [], **extras}


def _join_tool_calls(pieces: Sequence[Json]) -> list[Json]:
    calls: dict[int, Json] = {}
    for piece in pieces:
        call = calls.setdefault(
            piece["index"], {"type": "function", "function": {"name": "", "arguments": ""}}
        )
        call["id"] = call.get("id") or piece.get("id")
        for key, text in piece.get("function", {}).items():
            call["function"][key] += text
    return list(calls.values())
