"""`POST /v1/audio/speech`, which converts text to audio, and `GET /v1/audio/voices`."""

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
# The speaking rate from which the audio's duration is estimated. It is in UTF-8 bytes, because a Chinese
# character has more bytes than a Latin letter and also takes longer to say.
_TEXT_BYTES_PER_SECOND = 15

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
    # The remaining fields are vLLM-Omni's.
    speaker: voices.Voice | None = None
    stream: bool | None = None
    sample_rate: int = audio.OUTPUT_RATE
    language: str = Field("Auto", max_length=64)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    return_stage_metrics: bool = False

    @property
    def delivery(self) -> Literal["audio", "sse", "whole"]:
        """How the audio is sent: as a byte stream, as server-sent events, or as a complete file."""
        if self.stream_format:
            return self.stream_format
        if self.stream is None:
            return "audio"
        return "sse" if self.stream else "whole"


@router.get("/v1/audio/voices")
async def voice_list(pipeline: PipelineDependency, http_request: Request) -> Json:
    stages = pipeline.require(pipeline.name, pipeline.routes.speech or pipeline.routes.chat_speaking, "speak")
    # The list would be incomplete while a stage has no replica.
    async with responses.while_connected(http_request.receive):
        await pipeline.replicas.wait_for(stages)
    return {"voices": sorted(voices.offered(pipeline, stages)) or [voices.DEFAULT], "uploaded_voices": []}


@router.post("/v1/audio/speech")
async def speak(request: SpeechRequest, pipeline: PipelineDependency, http_request: Request) -> Response:
    stages = pipeline.require(request.model or pipeline.name, pipeline.routes.speech, "speak")
    _validate(request)
    await pipeline.wait_for(stages, "speech", http_request)
    calls = _stage_calls(request, pipeline, stages)
    whole = request.delivery == "whole"
    dispatcher = RequestDispatcher(pipeline.replicas, "speech", calls, [Chunk(request.input)], whole=whole)
    if request.delivery == "sse":
        return responses.StreamedResponse(_events(dispatcher, request), media_types.EVENT_STREAM)
    return responses.StreamedResponse(
        _encoded_audio(dispatcher, request), audio.FORMATS[request.response_format].media_type
    )


def _validate(request: SpeechRequest) -> None:
    if not request.input.strip():
        raise RequestError("There is nothing to say: the input is empty.", param="input")
    if request.return_stage_metrics and request.delivery != "sse":
        raise RequestError("Stage metrics need stream_format 'sse'.", param="return_stage_metrics")
    rates = audio.FORMATS[request.response_format].rates
    if request.sample_rate not in rates:
        choices = ", ".join(map(str, rates))
        message = f"The sample rate of {request.response_format} must be one of: {choices}."
        raise RequestError(message, param="sample_rate")


def _stage_calls(request: SpeechRequest, pipeline: ServedPipeline, stages: Route) -> list[StageCall]:
    # OpenAI's client requires a `voice`. OpenAI's names resolve to None, so `speaker` can override them.
    named = {voices.choose(pipeline, stages, name) for name in (request.voice, request.speaker)} - {None}
    if len(named) > 1:
        raise RequestError("The fields 'voice' and 'speaker' name different voices.", param="speaker")
    seconds = len(request.input.encode(errors="replace")) / _TEXT_BYTES_PER_SECOND / request.speed
    params: Json = {"voice": next(iter(named), None), "speed": request.speed, "expected_seconds": seconds}
    if request.seed is not None:
        params = abilities.require(params | {"seed": request.seed}, {"seed": "seed"})
    return voices.speech_calls(stages, params, request.language)


async def _encoded_audio(
    dispatcher: RequestDispatcher, request: SpeechRequest
) -> AsyncGenerator[bytes, None]:
    whole = request.delivery == "whole"
    spool = Spool() if whole else None
    encoder = audio.AudioEncoder(request.response_format, whole=whole, rate=request.sample_rate, spool=spool)
    async with contextlib.aclosing(dispatcher.outputs()) as outputs:
        async for _, chunk in outputs:
            yield await encoder.encode(chunk)
    yield await encoder.end()
    if spool:
        async for piece in spool.pieces():
            yield piece


async def _events(dispatcher: RequestDispatcher, request: SpeechRequest) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(_encoded_audio(dispatcher, request)) as pieces:
        async for piece in pieces:
            if piece:
                yield responses.sse_event(
                    {"type": "speech.audio.delta", "audio": base64.b64encode(piece).decode()}
                )
    stage_metrics = dispatcher.stage_metrics()
    done: Json = {"type": "speech.audio.done", "usage": token_usage(stage_metrics)}
    if request.return_stage_metrics:
        done["stage_metrics"] = stage_metrics
    yield responses.sse_event(done)
