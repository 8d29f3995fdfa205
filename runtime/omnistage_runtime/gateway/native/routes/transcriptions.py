"""`POST /v1/audio/transcriptions` and `/v1/audio/translations`: converts an audio file to text."""

import contextlib
import math
import re
from collections.abc import AsyncGenerator, Callable
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from fastapi import APIRouter, Form, Request, Response, UploadFile
from pydantic import Field, field_validator, model_validator

from omnistage_api import Json
from omnistage_runtime import abilities, chunks
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import media_types, responses
from omnistage_runtime.gateway.native import audio
from omnistage_runtime.gateway.native.dispatcher import RequestDispatcher, stage_calls
from omnistage_runtime.gateway.native.parsing import bodies, no_effect
from omnistage_runtime.gateway.native.parsing.request_model import ModelName, RequestModel
from omnistage_runtime.gateway.native.routes import subtitles
from omnistage_runtime.gateway.native.routes.usage import token_usage
from omnistage_runtime.gateway.native.served_pipeline import PipelineDependency, ServedPipeline

MAX_PROMPT_CHARACTERS = 10_000

_Language = Annotated[str, Field(max_length=64)]

router = APIRouter(route_class=bodies.BoundedRoute)


class _Format(NamedTuple):
    """One `response_format`."""

    media_type: str
    has_timestamps: bool
    write: Callable[[Json], str | Json]
    """Returns the body, given the transcript in the form of `verbose_json`."""


_FORMATS = {
    "json": _Format(
        media_types.JSON,
        has_timestamps=False,
        write=lambda transcript: {key: transcript[key] for key in ("text", "usage")},
    ),
    "text": _Format("text/plain", has_timestamps=False, write=lambda transcript: transcript["text"] + "\n"),
    "srt": _Format(
        "text/plain", has_timestamps=True, write=lambda transcript: subtitles.srt(transcript["segments"])
    ),
    "vtt": _Format(
        "text/vtt", has_timestamps=True, write=lambda transcript: subtitles.vtt(transcript["segments"])
    ),
    "verbose_json": _Format(media_types.JSON, has_timestamps=True, write=lambda transcript: transcript),
}


class TranslationRequest(RequestModel):
    """The form of a translation request."""

    no_effect_fields = no_effect.TRANSCRIPTION

    model: ModelName | None = None
    file: UploadFile
    prompt: str = Field("", max_length=MAX_PROMPT_CHARACTERS)
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    temperature: float | None = Field(None, ge=0, le=1)
    # OpenAI takes these two only for transcriptions, and vLLM for both.
    language: _Language | None = None
    stream: bool = False
    return_stage_metrics: bool = False

    @model_validator(mode="before")
    @classmethod
    def _read_brackets(cls, given: Any) -> Any:
        """OpenAI's clients send a list's items as `name[]`, and an object's as `name[key]`."""
        fields = {key: value for key, value in given.items() if "[" not in key}
        for key in given.keys() - fields.keys():
            items = given[key] if isinstance(given[key], list) else [given[key]]
            fields[key.partition("[")[0]] = [item for item in items if item != ""] or None
        return fields

    @field_validator("language")
    @classmethod
    def _without_region(cls, language: str | None) -> str | None:
        """Browsers and apps send a locale, such as `en-US`. A transcriber takes only its language."""
        primary = re.split("[-_]", (language or "").strip().lower())[0]
        return None if primary in ("", "auto") else primary


class TranscriptionRequest(TranslationRequest):
    """The form of a transcription request."""

    timestamp_granularities: list[str] | None = None
    languages: list[_Language] = Field([], max_length=64)

    @model_validator(mode="after")
    def _check_one_language(self) -> "TranscriptionRequest":
        """OpenAI's newer models take `languages`, the candidates. A list of one means `language`."""
        named = {self.language, *map(self._without_region, self.languages)} - {None}
        if len(named) > 1:
            message = "The field 'languages' is not supported with more than one language."
            raise RequestError(message, param="languages")
        self.language = next(iter(named), None)
        return self


@router.post("/v1/audio/transcriptions")
async def transcribe(
    request: Annotated[TranscriptionRequest, Form(media_type="multipart/form-data")],
    pipeline: PipelineDependency,
    http_request: Request,
) -> Response:
    if set(request.timestamp_granularities or ()) - {"segment"}:
        message = "The field 'timestamp_granularities' is supported only as [\"segment\"]."
        raise RequestError(message, param="timestamp_granularities")
    if request.timestamp_granularities and not _FORMATS[request.response_format].has_timestamps:
        raise RequestError("Timestamps need response_format 'verbose_json'.", param="timestamp_granularities")
    return await _respond(request, pipeline, "transcribe", http_request)


@router.post("/v1/audio/translations")
async def translate(
    request: Annotated[TranslationRequest, Form(media_type="multipart/form-data")],
    pipeline: PipelineDependency,
    http_request: Request,
) -> Response:
    return await _respond(request, pipeline, "translate", http_request)


async def _respond(
    request: TranslationRequest, pipeline: ServedPipeline, task: str, http_request: Request
) -> Response:
    stages = pipeline.require(request.model or pipeline.name, pipeline.routes.transcription, task)
    format = _FORMATS[request.response_format]
    if request.stream and format.has_timestamps:
        raise RequestError("A stream needs response_format 'json' or 'text'.", param="stream")
    if request.return_stage_metrics and not (request.stream or format.media_type == media_types.JSON):
        raise RequestError("Stage metrics need a JSON format, or a stream.", param="return_stage_metrics")
    async with responses.while_connected(http_request.receive):
        clip = await audio.load(await request.file.read(), "file")
    # A stage that follows the transcriber may rely on getting one chunk for each clip.
    calls = stage_calls(stages, _params(request, task) | {"piecewise": len(stages) == 1})
    dispatcher = RequestDispatcher(
        pipeline.replicas, "transcriptions", calls, [clip], whole=not request.stream
    )
    if request.stream:
        return responses.StreamedResponse(_events(dispatcher, request), media_types.EVENT_STREAM)
    return responses.StreamedResponse(_whole_body(dispatcher, request, task), format.media_type)


def _params(request: TranslationRequest, task: str) -> Json:
    needs = {}
    if task == "translate":
        needs["translate"] = "model"
    if _FORMATS[request.response_format].has_timestamps:
        needs["segments"] = "response_format"
    sampling = request.model_dump(include={"temperature"}, exclude_none=True)
    params = {"language": request.language, "prompt": request.prompt, "sampling": sampling}
    # Each of these abilities is also turned on by a parameter of the same name.
    return abilities.require(params | dict.fromkeys(needs, True), needs)


async def _whole_body(
    dispatcher: RequestDispatcher, request: TranslationRequest, task: str
) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(dispatcher.outputs()) as outputs:
        parts = [chunk async for _, chunk in outputs]
    seconds = len(dispatcher.inputs[0].tensors["audio"]) / chunks.INPUT_SAMPLE_RATE
    format = _FORMATS[request.response_format]
    transcript = {
        "task": task,
        "duration": seconds,
        "text": "".join(part.text for part in parts),
        "usage": {"type": "duration", "seconds": math.ceil(seconds)},
    }
    if format.has_timestamps:
        transcript |= _segment_fields(parts, task)
    body = format.write(transcript)
    if isinstance(body, str):
        yield body.encode()
    else:
        yield msgspec.json.encode(body | _stage_metrics_field(dispatcher, request))


def _segment_fields(parts: list[Chunk], task: str) -> Json:
    segments = (segment for part in parts for segment in part.meta.get("segments", ()))
    detected = next((part.meta["language"] for part in parts if "language" in part.meta), "")
    return {
        "language": "english" if task == "translate" else detected,
        "segments": [{"id": number} | segment for number, segment in enumerate(segments)],
    }


async def _events(dispatcher: RequestDispatcher, request: TranslationRequest) -> AsyncGenerator[bytes, None]:
    text = ""
    async with contextlib.aclosing(dispatcher.outputs()) as outputs:
        async for _, chunk in outputs:
            if chunk.text:
                text += chunk.text
                yield responses.sse_event({"type": "transcript.text.delta", "delta": chunk.text})
    usage = {"type": "tokens"} | token_usage(dispatcher.stage_metrics())
    done = {"type": "transcript.text.done", "text": text, "usage": usage}
    yield responses.sse_event(done | _stage_metrics_field(dispatcher, request)) + b"data: [DONE]\n\n"


def _stage_metrics_field(dispatcher: RequestDispatcher, request: TranslationRequest) -> Json:
    return {"stage_metrics": dispatcher.stage_metrics()} if request.return_stage_metrics else {}
