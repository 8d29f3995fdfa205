"""Turns the stages' chunks into the deltas of a chat answer, and joins deltas into a message.

With sound, the text is both the `content` and the audio's `transcript`, as clients read either.
"""

import base64
from collections.abc import Sequence

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.native.routes.chat import text_response

# Whole samples that need no base64 padding, so that deltas decode alike one by one and joined.
_UNPADDED_BYTES = 6
# The two dicts of a piece of a tool call.
_CALL_PIECE_BYTES = 512


def text_delta(chunk: Chunk, spoken: bool) -> Json:
    delta: Json = {"content": chunk.text} if chunk.text else {}
    if delta and spoken:
        delta["audio"] = {"transcript": chunk.text}
    for key in ("reasoning", "tool_calls"):
        if chunk.meta.get(key):
            delta[key] = chunk.meta[key]
    return delta


def logprobs(tokens: Sequence[Json], top: int) -> Json:
    content = [
        _token(token) | {"top_logprobs": [_token(each) for each in token["top_logprobs"][:top]]}
        for token in tokens
    ]
    return {"content": content, "refusal": None}


def _token(token: Json) -> Json:
    return {"token": token["token"], "logprob": token["logprob"], "bytes": list(token["token"].encode())}


class AudioDeltas:
    """Cuts encoded sound into deltas."""

    def __init__(self) -> None:
        self._held = b""

    def delta(self, data: bytes, last: bool = False) -> Json:
        data = self._held + data
        length = len(data) if last else len(data) - len(data) % _UNPADDED_BYTES
        self._held = data[length:]
        return {"audio": {"data": base64.b64encode(data[:length]).decode()}} if length else {}


class MessageBuilder:
    """Joins deltas into a message with all but its audio, and counts them against the memory budget."""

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
        calls = _calls(self._call_pieces)
        optional = {"reasoning": "".join(self._texts["reasoning"]), "tool_calls": calls}
        extras = {key: value for key, value in optional.items() if value}
        content = None if calls and not text.strip() else text
        return {"role": "assistant", "content": content, "refusal": None, "annotations": [], **extras}


def _calls(pieces: Sequence[Json]) -> list[Json]:
    calls: dict[int, Json] = {}
    for piece in pieces:
        call = calls.setdefault(
            piece["index"], {"type": "function", "function": {"name": "", "arguments": ""}}
        )
        call["id"] = call.get("id") or piece.get("id")
        for key, text in piece.get("function", {}).items():
            call["function"][key] += text
    return list(calls.values())
