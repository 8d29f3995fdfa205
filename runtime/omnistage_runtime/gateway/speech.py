"""POST /v1/audio/speech: text in, sound out as it is made."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncGenerator
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import Field

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import audio, exchange, replies
from omnistage_runtime.gateway.requests import Body, Served, Text, Voice

MAX_CHARACTERS = 20_000

router = APIRouter()


class SpeechRequest(Body):
    neutral = {"instructions": ("",)}

    model: Text
    input: str = Field(max_length=MAX_CHARACTERS)
    voice: Voice | None = None
    response_format: audio.Format = "mp3"
    speed: float = Field(1, ge=0.25, le=4)
    stream_format: Literal["audio", "sse"] = "audio"
    return_stage_metrics: bool = False


@router.post("/v1/audio/speech")
async def speak(request: SpeechRequest, pipeline: Served) -> Response:
    stages = pipeline.require(request.model, pipeline.routes.speech, "speak")
    if not request.input.strip():
        raise RequestError("There is nothing to say: the input is empty.", param="input")
    if request.return_stage_metrics and request.stream_format != "sse":
        raise RequestError("Stage metrics need stream_format 'sse'.", param="return_stage_metrics")
    legs = exchange.legs(stages, {"voice": request.voice, "speed": request.speed})
    passage = exchange.Exchange(pipeline.replicas, "speech", legs, [Chunk(request.input)])
    if request.stream_format == "sse":
        return replies.Reply(_events(passage, request), replies.EVENTS, passage.id)
    media_type = audio.FORMATS[request.response_format].media_type
    return replies.Reply(_sound(passage, request.response_format), media_type, passage.id)


async def _sound(passage: exchange.Exchange, format: audio.Format) -> AsyncGenerator[bytes, None]:
    encoder = audio.Encoder(format)
    async with contextlib.aclosing(passage.outputs()) as outputs:
        async for _, chunk in outputs:
            yield await asyncio.to_thread(encoder.add, chunk)
    yield await asyncio.to_thread(encoder.finish)


async def _events(passage: exchange.Exchange, request: SpeechRequest) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(_sound(passage, request.response_format)) as pieces:
        async for piece in pieces:
            if piece:
                yield replies.event({"type": "speech.audio.delta", "audio": base64.b64encode(piece).decode()})
    stages = passage.stage_metrics()
    done = {"type": "speech.audio.done", "usage": _usage(stages)}
    yield replies.event(done | ({"stage_metrics": stages} if request.return_stage_metrics else {}))


def _usage(stages: list[Json]) -> Json:
    counts = {key: sum(stage[key] or 0 for stage in stages) for key in ("input_tokens", "output_tokens")}
    return counts | {"total_tokens": sum(counts.values())}
