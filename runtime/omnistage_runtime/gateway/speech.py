"""POST /v1/audio/speech: text in, sound out as it is made."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Response
from pydantic import Field

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import audio, exchange, replies
from omnistage_runtime.gateway.requests import Body, Served, Text, Voice

MAX_CHARACTERS = 20_000

router = APIRouter()


class SpeechRequest(Body):
    neutral = {"stream_format": ("audio",), "instructions": ("",)}

    model: Text
    input: str = Field(max_length=MAX_CHARACTERS)
    voice: Voice | None = None
    response_format: audio.Format = "mp3"
    speed: float = Field(1, ge=0.25, le=4)


@router.post("/v1/audio/speech")
async def speak(request: SpeechRequest, pipeline: Served) -> Response:
    stages = pipeline.require(request.model, pipeline.routes.speech, "speak")
    if not request.input.strip():
        raise RequestError("There is nothing to say: the input is empty.", param="input")
    legs = exchange.legs(stages, {"voice": request.voice, "speed": request.speed})
    passage = exchange.Exchange(pipeline.replicas, "speech", legs, [Chunk(request.input)])
    media_type = audio.FORMATS[request.response_format].media_type
    return replies.Reply(_sound(passage, request.response_format), media_type, passage.id)


async def _sound(passage: exchange.Exchange, format: audio.Format) -> AsyncGenerator[bytes, None]:
    encoder = audio.Encoder(format)
    async with contextlib.aclosing(passage.outputs()) as outputs:
        async for _, chunk in outputs:
            yield await asyncio.to_thread(encoder.add, chunk)
    yield await asyncio.to_thread(encoder.finish)
