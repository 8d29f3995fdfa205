"""`POST /v1/chat/completions`: responds to a conversation with text, or with text and audio."""

import contextlib
from collections.abc import AsyncGenerator
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from omnistage_api import Json
from omnistage_api.contract import routes
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import media_types, responses
from omnistage_runtime.gateway.memory.spool import Spool
from omnistage_runtime.gateway.native import audio, large_json
from omnistage_runtime.gateway.native.dispatcher import RequestDispatcher, stage_calls
from omnistage_runtime.gateway.native.parsing import bodies
from omnistage_runtime.gateway.native.routes import voices
from omnistage_runtime.gateway.native.routes.chat import deltas, media, stage_params, text_response
from omnistage_runtime.gateway.native.routes.chat.protocol import ChatRequest
from omnistage_runtime.gateway.native.served_pipeline import PipelineDependency, ServedPipeline
from omnistage_runtime.stage_client.attempts import StageCall

_CHUNK = "chat.completion.chunk"

router = APIRouter(route_class=bodies.BoundedRoute)


@router.post("/v1/chat/completions")
async def complete(request: ChatRequest, pipeline: PipelineDependency, http_request: Request) -> Response:
    pipeline.require(request.model, pipeline.routes.chat, "chat")
    request.model = pipeline.name  # The response has the served name, also for an alias.
    speech_stages = _speech_stages(request, pipeline) if request.spoken else ()
    encoder = _encoder(request) if request.spoken else None
    transcribed = bool(pipeline.routes.chat_listening)
    clips, files = await media.load(request, pipeline.options, transcribed)

    calls = stage_calls(pipeline.routes.chat_listening, {}, returns_output=False) if clips else []
    params = request.params(transcribed)
    calls += stage_params.text_calls(request, pipeline, params, request.needs(transcribed), files)
    if speech_stages:
        text_stages = [call.stage_id for call in calls]
        await pipeline.wait_for([*text_stages, *speech_stages], "chat", http_request)
        calls += _speech_calls(request, pipeline, speech_stages)
    calls = stage_params.with_stage_sampling(calls, request, pipeline)

    dispatcher = RequestDispatcher(pipeline.replicas, "chat", calls, clips, whole=not request.stream)
    response = _ChatResponse(dispatcher, request, encoder)
    if request.stream:
        return responses.StreamedResponse(response.events(), media_types.EVENT_STREAM)
    return responses.StreamedResponse(response.whole(), media_types.JSON)


def _speech_stages(request: ChatRequest, pipeline: ServedPipeline) -> routes.Route:
    stages = pipeline.require(
        request.model, pipeline.routes.chat_speaking, "respond with audio", "modalities"
    )
    if request.n > 1:
        raise RequestError("A response with audio has one choice, so 'n' must be 1.", param="n")
    return stages


def _speech_calls(request: ChatRequest, pipeline: ServedPipeline, stages: routes.Route) -> list[StageCall]:
    # OpenAI's clients must name a voice in `audio`, so vLLM-Omni's own field takes precedence.
    voice = voices.choose(pipeline, stages, request.voice or request.audio.voice)
    return voices.speech_calls(stages, {"voice": voice}, request.language)


def _encoder(request: ChatRequest) -> audio.AudioEncoder:
    format = request.audio.format or ("pcm16" if request.stream else "wav")
    if request.stream and format != "pcm16":
        raise RequestError("Streamed audio must have the format 'pcm16'.", param="audio.format")
    spool = None if request.stream else Spool()
    return audio.AudioEncoder("pcm" if format == "pcm16" else format, whole=not request.stream, spool=spool)


class _ChoiceDelta(NamedTuple):
    """A delta of one choice, with the log probabilities of its tokens."""

    choice: int
    delta: Json
    tokens: list[Json]
    modality: str


class _ChatResponse(text_response.TextResponse):
    """Writes a chat response, either as one JSON body or as server-sent events."""

    def __init__(
        self, dispatcher: RequestDispatcher, request: ChatRequest, encoder: audio.AudioEncoder | None
    ) -> None:
        super().__init__(dispatcher, request, "chatcmpl", request.n)
        self._encoder = encoder
        self._audio_id = {"id": f"audio_{dispatcher.id}"}
        self._top_logprobs = request.top_logprobs if request.logprobs else None

    async def whole(self) -> AsyncGenerator[bytes, None]:
        """Yield the JSON body of a response that is not streamed."""
        messages = [deltas.MessageBuilder() for _ in self.finish_reasons]
        logprobs = [large_json.EncodedArray() for _ in self.finish_reasons]
        async with contextlib.aclosing(self._deltas()) as pieces:
            async for piece in pieces:
                messages[piece.choice].add(piece.delta)
                logprobs[piece.choice].extend(
                    deltas.logprobs(piece.tokens, self._top_logprobs or 0)["content"]
                )
        choices = [
            self._choice(index, messages[index].build(), logprobs[index]) for index in range(len(messages))
        ]
        async for part in large_json.pieces(self.body("chat.completion", choices)):
            yield part

    async def events(self) -> AsyncGenerator[bytes, None]:
        """Yield the server-sent events of a streamed response."""
        first: Json = {"role": "assistant", "content": "", "refusal": None}
        if self._encoder:
            # Clients append each string in a delta to the earlier ones, so the audio's id is sent only once.
            first["audio"] = self._audio_id | {"data": "", "transcript": ""}
        # The opening events are sent together with the first output, so that an early failure is still an
        # HTTP error.
        indexes = range(len(self.finish_reasons))
        opening = b"".join(self._event(_ChoiceDelta(index, first, [], "text")) for index in indexes)
        async with contextlib.aclosing(self._deltas()) as pieces:
            async for piece in pieces:
                yield opening + self._event(piece)
                opening = b""
        last = {"audio": {"expires_at": self.created}} if self._encoder else {}
        yield opening + b"".join(self.final_events(_CHUNK, {"delta": last}, modality="text"))

    async def _deltas(self) -> AsyncGenerator[_ChoiceDelta, None]:
        encoder = self._encoder
        audio_deltas = deltas.AudioDeltas()
        async with contextlib.aclosing(self.dispatcher.outputs()) as outputs:
            async for modality, chunk in outputs:
                if modality == "text":
                    index = self.record_metadata(chunk.meta)
                    delta = deltas.text_delta(chunk, spoken=encoder is not None)
                    tokens = [] if self._top_logprobs is None else chunk.meta.get("logprobs", [])
                    if delta or tokens:
                        yield _ChoiceDelta(index, delta, tokens, "text")
                elif encoder:
                    delta = audio_deltas.delta(await encoder.encode(chunk))
                    if delta:
                        yield _ChoiceDelta(0, delta, [], "audio")
        if encoder:
            delta = audio_deltas.delta(await encoder.end(), last=True)
            if delta:
                yield _ChoiceDelta(0, delta, [], "audio")

    def _event(self, piece: _ChoiceDelta) -> bytes:
        logprobs = deltas.logprobs(piece.tokens, self._top_logprobs or 0) if piece.tokens else None
        choice = {"index": piece.choice, "delta": piece.delta, "logprobs": logprobs, "finish_reason": None}
        return self.event(_CHUNK, choice, modality=piece.modality)

    def _choice(self, index: int, message: Json, logprobs: large_json.EncodedArray) -> Json:
        if self._encoder and self._encoder.spool:
            data = large_json.Base64String(self._encoder.spool)
            content = {"data": data, "transcript": message["content"] or "", "expires_at": self.created}
            message["audio"] = self._audio_id | content
        return {
            "index": index,
            "message": message,
            "logprobs": None if self._top_logprobs is None else {"content": logprobs, "refusal": None},
            "finish_reason": self.finish_reasons[index],
        }
