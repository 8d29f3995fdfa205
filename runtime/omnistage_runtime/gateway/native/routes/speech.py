"""POST /v1/audio/speech: text in, sound out as it is made. GET /v1/audio/voices: who can say it."""

import base64
import contextlib
from collections.abc import AsyncGenerator
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from omnistage_api import Json
from omnistage_api.contract.routes import Route
from omnistage_runtime import abilities
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import media_types, responses
from omnistage_runtime.gateway.memory.spool import Spool
from omnistage_runtime.gateway.native import audio
from omnistage_runtime.gateway.native.dispatcher import RequestDispatcher
from omnistage_runtime.gateway.native.parsing import bodies, no_effect
from omnistage_runtime.gateway.native.parsing.request_model import ModelName, RequestModel
from omnistage_runtime.gateway.native.routes import voices
from omnistage_runtime.gateway.native.routes.usage import token_usage
from omnistage_runtime.gateway.native.served_pipeline import PipelineDependency, ServedPipeline
from omnistage_runtime.stage_client.attempts import StageCall

MAX_CHARACTERS = 20_000
# Bytes, since a script whose characters say more, such as Chinese, also has more bytes in each.
_BYTES_SAID_PER_SECOND = 15

router = APIRouter(route_class=bodies.BoundedRoute)


class SpeechRequest(RequestModel):
    """The body of a speech request."""

    no_effect_fields = no_effect.SPEECH

    model: ModelName | None = None
    input: str = Field(max_length=MAX_CHARACTERS)
    voice: voices.Voice | None = None
    response_format: audio.Format = "mp3"
    speed: float = Field(1, ge=0.25, le=4)
    stream_format: Literal["audio", "sse"] | None = None
    # The rest are vLLM-Omni's.
    speaker: voices.Voice | None = None
    stream: bool | None = None
    sample_rate: int = audio.OUTPUT_RATE
    language: str = Field("Auto", max_length=64)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    return_stage_metrics: bool = False

    @property
    def delivery(self) -> Literal["audio", "sse", "whole"]:
        return self.stream_format or ("audio" if self.stream is None else "sse" if self.stream else "whole")


@router.get("/v1/audio/voices")
async def voice_list(pipeline: PipelineDependency, raw: Request) -> Json:
    stages = pipeline.require(pipeline.name, pipeline.routes.speech or pipeline.routes.chat_speaking, "speak")
    # With a stage down, the list would be short.
    async with responses.while_connected(raw.receive):
        await pipeline.replicas.wait_for(stages)
    return {"voices": sorted(voices.offered(pipeline, stages)) or [voices.DEFAULT], "uploaded_voices": []}


@router.post("/v1/audio/speech")
async def speak(request: SpeechRequest, pipeline: PipelineDependency, raw: Request) -> Response:
    stages = pipeline.require(request.model or pipeline.name, pipeline.routes.speech, "speak")
    _check(request)
    await pipeline.wait_for(stages, "speech", raw)
    calls, whole = _stage_calls(request, pipeline, stages), request.delivery == "whole"
    passage = RequestDispatcher(pipeline.replicas, "speech", calls, [Chunk(request.input)], whole=whole)
    if request.delivery == "sse":
        return responses.StreamedResponse(_events(passage, request), media_types.EVENT_STREAM)
    return responses.StreamedResponse(
        _sound(passage, request), audio.FORMATS[request.response_format].media_type
    )


def _check(request: SpeechRequest) -> None:
    if not request.input.strip():
        raise RequestError("There is nothing to say: the input is empty.", param="input")
    if request.return_stage_metrics and request.delivery != "sse":
        raise RequestError("Stage metrics need stream_format 'sse'.", param="return_stage_metrics")
    if request.sample_rate not in (rates := audio.FORMATS[request.response_format].rates):
        message = (
            f"The sample rate of {request.response_format} must be one of: {', '.join(map(str, rates))}."
        )
        raise RequestError(message, param="sample_rate")


def _stage_calls(request: SpeechRequest, pipeline: ServedPipeline, stages: Route) -> list[StageCall]:
    # OpenAI's client insists on a `voice`, so one who sends `speaker` through it means the speaker.
    named = {voices.choose(pipeline, stages, name) for name in (request.voice, request.speaker)} - {None}
    if len(named) > 1:
        raise RequestError("The fields 'voice' and 'speaker' name different voices.", param="speaker")
    seconds = len(request.input.encode(errors="replace")) / _BYTES_SAID_PER_SECOND / request.speed
    params: Json = {"voice": next(iter(named), None), "speed": request.speed, "expected_seconds": seconds}
    if request.seed is not None:
        params = abilities.require(params | {"seed": request.seed}, {"seed": "seed"})
    return voices.speech_calls(stages, params, request.language)


async def _sound(passage: RequestDispatcher, request: SpeechRequest) -> AsyncGenerator[bytes, None]:
    whole = request.delivery == "whole"
    spool = Spool() if whole else None
    encoder = audio.AudioEncoder(request.response_format, whole, request.sample_rate, spool)
    async with contextlib.aclosing(passage.outputs()) as outputs:
        async for _, chunk in outputs:
            yield await encoder.encode(chunk)
    yield await encoder.end()
    if spool:
        async for piece in spool.pieces():
            yield piece


async def _events(passage: RequestDispatcher, request: SpeechRequest) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(_sound(passage, request)) as pieces:
        async for piece in pieces:
            if piece:
                yield responses.sse_event(
                    {"type": "speech.audio.delta", "audio": base64.b64encode(piece).decode()}
                )
    stages = passage.stage_metrics()
    done = {"type": "speech.audio.done", "usage": token_usage(stages)}
    yield responses.sse_event(done | ({"stage_metrics": stages} if request.return_stage_metrics else {}))
