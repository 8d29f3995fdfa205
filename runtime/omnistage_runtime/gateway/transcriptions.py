"""POST /v1/audio/transcriptions: a sound file in, its words out."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Form, Response, UploadFile
from pydantic import Field

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import audio, exchange, replies
from omnistage_runtime.gateway.requests import Body, Served, Text

router = APIRouter()


class TranscriptionRequest(Body):
    neutral = {"stream": ("false", "False")}

    model: Text
    file: UploadFile
    language: Text | None = None
    prompt: Text = ""
    response_format: Literal["json", "text"] = "json"
    temperature: float | None = Field(None, ge=0, le=1)
    return_stage_metrics: bool = False


@router.post("/v1/audio/transcriptions")
async def transcribe(request: Annotated[TranscriptionRequest, Form()], pipeline: Served) -> Response:
    stages = pipeline.require(request.model, pipeline.routes.transcription, "transcribe")
    as_json = request.response_format == "json"
    if request.return_stage_metrics and not as_json:
        raise RequestError("Stage metrics need response_format 'json'.", param="return_stage_metrics")
    clip = await asyncio.to_thread(audio.decode, await request.file.read(), "file")
    sampling = request.model_dump(include={"temperature"}, exclude_none=True)
    legs = exchange.legs(
        stages, {"language": request.language, "prompt": request.prompt, "sampling": sampling}
    )
    passage = exchange.Exchange(pipeline.replicas, "transcriptions", legs, [clip])
    return replies.Reply(_words(passage, request), replies.JSON if as_json else "text/plain", passage.id)


async def _words(passage: exchange.Exchange, request: TranscriptionRequest) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(passage.outputs()) as outputs:
        text = "".join([chunk.text async for _, chunk in outputs])
    body = {"text": text} | (
        {"stage_metrics": passage.stage_metrics()} if request.return_stage_metrics else {}
    )
    yield msgspec.json.encode(body) if request.response_format == "json" else f"{text}\n".encode()
