"""POST /v1/chat/completions: text or sound in, text or text and sound out."""

import asyncio
import base64
import contextlib
import time
from collections.abc import AsyncGenerator

import msgspec
from fastapi import APIRouter, Response

from omnistage_api import Json
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import audio, chat_request, exchange, replies
from omnistage_runtime.gateway.chat_request import ChatRequest
from omnistage_runtime.gateway.requests import Pipeline, Served

# Whole samples that need no base64 padding, so that deltas decode alike one by one and joined.
_UNPADDED_BYTES = 6

router = APIRouter()


@router.post("/v1/chat/completions")
async def complete(request: ChatRequest, pipeline: Served) -> Response:
    legs = _legs(request, pipeline)
    encoder = _encoder(request) if "audio" in request.modalities else None
    clips = await asyncio.to_thread(chat_request.clips, request) if any(request.audio_parts()) else []
    passage = exchange.Exchange(pipeline.replicas, "chat", legs, clips)
    answer = _Answer(passage, pipeline.name, encoder, request.return_stage_metrics)
    if request.stream:
        return replies.Reply(answer.events(request.stream_options.include_usage), replies.EVENTS, passage.id)
    return replies.Reply(answer.whole(), replies.JSON, passage.id)


def _legs(request: ChatRequest, pipeline: Pipeline) -> list[exchange.Leg]:
    routes, model = pipeline.routes, request.model
    params = {
        "messages": [message.for_stage() for message in request.messages],
        "sampling": request.sampling(),
    }
    legs = exchange.legs(pipeline.require(model, routes.chat, "chat"), params)
    if any(request.audio_parts()):
        listening = pipeline.require(model, routes.chat_listening, "take audio", "messages")
        legs = exchange.legs(listening, {}, emit=False) + legs
    if "audio" in request.modalities:
        speaking = pipeline.require(model, routes.chat_speaking, "answer with audio", "modalities")
        legs += exchange.legs(speaking, {"voice": request.audio.voice})
    return legs


def _encoder(request: ChatRequest) -> audio.Encoder:
    format = request.audio.format or ("pcm16" if request.stream else "wav")
    if request.stream and format != "pcm16":
        raise RequestError("Streamed audio comes only as 'pcm16'.", param="audio.format")
    return audio.Encoder("pcm" if format == "pcm16" else format, whole=not request.stream)


class _Answer:
    """With sound, the text is both the `content` and the audio's `transcript`, as clients read either."""

    def __init__(
        self, passage: exchange.Exchange, model: str, encoder: audio.Encoder | None, measured: bool
    ) -> None:
        self._passage, self._encoder, self._measured = passage, encoder, measured
        self._created = int(time.time())
        self._head = {"id": f"chatcmpl-{passage.id}", "created": self._created, "model": model}
        self._audio = {"id": f"audio_{passage.id}"}
        self._ending: Json = {"finish_reason": "stop"}

    async def whole(self) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(self._pieces()) as stream:
            pieces = [piece async for piece in stream]
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        message: Json = {"role": "assistant", "content": text, "refusal": None}
        if self._encoder:
            sound = b"".join(piece for piece in pieces if isinstance(piece, bytes))
            message["audio"] = self._audio | {
                "data": _base64(sound),
                "transcript": text,
                "expires_at": self._created,
            }
        choice = {
            "index": 0,
            "message": message,
            "logprobs": None,
            "finish_reason": self._ending["finish_reason"],
        }
        body = {"object": "chat.completion", "choices": [choice], "usage": self._usage()}
        yield msgspec.json.encode(self._head | body | self._stage_metrics())

    async def events(self, include_usage: bool) -> AsyncGenerator[bytes, None]:
        """Clients join each string of a delta to those before it, so the audio's id is sent only once."""
        sound = {"audio": self._audio | {"data": "", "transcript": ""}} if self._encoder else {}
        # Held back until there is output, so that an early failure is still an HTTP error.
        opening = self._event({"role": "assistant", "content": ""} | sound)
        async with contextlib.aclosing(self._deltas()) as deltas:
            async for delta in deltas:
                yield opening + self._event(delta)
                opening = b""
        closing = {"audio": {"expires_at": self._created}} if self._encoder else {}
        yield opening + self._event(closing, self._ending["finish_reason"], **self._stage_metrics())
        if include_usage:
            yield replies.event(
                self._head | {"object": "chat.completion.chunk", "choices": [], "usage": self._usage()}
            )
        yield b"data: [DONE]\n\n"

    async def _pieces(self) -> AsyncGenerator[str | bytes, None]:
        """Text and encoded sound, in the order in which they arrive."""
        async with contextlib.aclosing(self._passage.outputs()) as outputs:
            async for modality, chunk in outputs:
                if modality == "text":
                    self._ending |= chunk.meta
                    yield chunk.text
                elif self._encoder:
                    yield await asyncio.to_thread(self._encoder.add, chunk)
        if self._encoder:
            yield await asyncio.to_thread(self._encoder.finish)

    async def _deltas(self) -> AsyncGenerator[Json, None]:
        held = b""
        async with contextlib.aclosing(self._pieces()) as pieces:
            async for piece in pieces:
                if isinstance(piece, bytes):
                    held += piece
                    if length := len(held) - len(held) % _UNPADDED_BYTES:
                        yield {"audio": {"data": _base64(held[:length])}}
                        held = held[length:]
                elif piece:
                    yield {"content": piece} | ({"audio": {"transcript": piece}} if self._encoder else {})
        if held:
            yield {"audio": {"data": _base64(held)}}

    def _event(self, delta: Json, finish_reason: str | None = None, **more: object) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return replies.event(self._head | {"object": "chat.completion.chunk", "choices": [choice]} | more)

    def _stage_metrics(self) -> Json:
        return {"stage_metrics": self._passage.stage_metrics()} if self._measured else {}

    def _usage(self) -> Json | None:
        usage: Json | None = self._ending.get("usage")
        return usage and usage | {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
