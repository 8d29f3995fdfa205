"""POST /v1/chat/completions: a conversation in, text or text and sound out."""

import contextlib
from collections.abc import AsyncGenerator
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from omnistage_api import Json
from omnistage_api.contract import routes
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import media_types, responses
from omnistage_runtime.gateway.memory.spool import Spool
from omnistage_runtime.gateway.native import audio, dispatcher, large_json
from omnistage_runtime.gateway.native.dispatcher import RequestDispatcher
from omnistage_runtime.gateway.native.parsing import bodies
from omnistage_runtime.gateway.native.routes import voices
from omnistage_runtime.gateway.native.routes.chat import deltas, media, stage_params, text_response
from omnistage_runtime.gateway.native.routes.chat.protocol import ChatRequest
from omnistage_runtime.gateway.native.served_pipeline import PipelineDependency, ServedPipeline
from omnistage_runtime.stage_client.attempts import StageCall

_CHUNK = "chat.completion.chunk"

router = APIRouter(route_class=bodies.BoundedRoute)


@router.post("/v1/chat/completions")
async def complete(request: ChatRequest, pipeline: PipelineDependency, raw: Request) -> Response:
    pipeline.require(request.model, pipeline.routes.chat, "chat")
    request.model = pipeline.name  # The response has the served name, also for an alias.
    speakers, encoder = (_speakers(request, pipeline), _encoder(request)) if request.spoken else ((), None)
    transcribed = bool(pipeline.routes.chat_listening)
    clips, files = await media.load(request, pipeline.options, transcribed)
    listening = dispatcher.stage_calls(pipeline.routes.chat_listening, {}, emit=False) if clips else []
    params, needs = request.params(transcribed), request.needs(transcribed)
    calls = [*listening, *stage_params.text_calls(request, pipeline, params, needs, files)]
    if speakers:
        await pipeline.wait_for([*(call.stage_id for call in calls), *speakers], "chat", raw)
        calls += _speaking(request, pipeline, speakers)
    passage = RequestDispatcher(
        pipeline.replicas,
        "chat",
        stage_params.with_stage_sampling(calls, request, pipeline),
        clips,
        whole=not request.stream,
    )
    answer = _Chat(passage, request, encoder)
    if request.stream:
        return responses.StreamedResponse(answer.events(), media_types.EVENT_STREAM)
    return responses.StreamedResponse(answer.whole(), media_types.JSON)


def _speakers(request: ChatRequest, pipeline: ServedPipeline) -> routes.Route:
    stages = pipeline.require(request.model, pipeline.routes.chat_speaking, "answer with audio", "modalities")
    if request.n > 1:
        raise RequestError("A spoken answer has one choice, so 'n' must be 1.", param="n")
    return stages


def _speaking(request: ChatRequest, pipeline: ServedPipeline, stages: routes.Route) -> list[StageCall]:
    # OpenAI's clients must name a voice in `audio`, so vLLM-Omni's own field wins.
    voice = voices.choose(pipeline, stages, request.voice or request.audio.voice)
    return voices.speech_calls(stages, {"voice": voice}, request.language)


def _encoder(request: ChatRequest) -> audio.AudioEncoder:
    format = request.audio.format or ("pcm16" if request.stream else "wav")
    if request.stream and format != "pcm16":
        raise RequestError("Streamed audio comes only as 'pcm16'.", param="audio.format")
    spool = None if request.stream else Spool()
    return audio.AudioEncoder("pcm" if format == "pcm16" else format, whole=not request.stream, spool=spool)


class _Piece(NamedTuple):
    choice: int
    delta: Json
    tokens: list[Json]
    modality: str


class _Chat(text_response.TextResponse):
    def __init__(
        self, passage: RequestDispatcher, request: ChatRequest, encoder: audio.AudioEncoder | None
    ) -> None:
        super().__init__(passage, request, "chatcmpl", request.n)
        self._encoder, self._audio = encoder, {"id": f"audio_{passage.id}"}
        self._top = request.top_logprobs if request.logprobs else None

    async def whole(self) -> AsyncGenerator[bytes, None]:
        messages = [deltas.MessageBuilder() for _ in self.finish_reasons]
        logprobs = [large_json.EncodedArray() for _ in self.finish_reasons]
        async with contextlib.aclosing(self._pieces()) as pieces:
            async for piece in pieces:
                messages[piece.choice].add(piece.delta)
                logprobs[piece.choice].extend(deltas.logprobs(piece.tokens, self._top or 0)["content"])
        choices = [
            self._choice(index, messages[index].build(), logprobs[index]) for index in range(len(messages))
        ]
        async for part in large_json.pieces(self.body("chat.completion", choices)):
            yield part

    async def events(self) -> AsyncGenerator[bytes, None]:
        """Clients join each string of a delta to those before it, so the audio's id is sent only once."""
        sound = {"audio": self._audio | {"data": "", "transcript": ""}} if self._encoder else {}
        first = {"role": "assistant", "content": "", "refusal": None} | sound
        # Held back until there is output, so that an early failure is still an HTTP error.
        opening = b"".join(self._event(_Piece(n, first, [], "text")) for n in range(len(self.finish_reasons)))
        async with contextlib.aclosing(self._pieces()) as pieces:
            async for piece in pieces:
                yield opening + self._event(piece)
                opening = b""
        last = {"audio": {"expires_at": self.created}} if self._encoder else {}
        yield opening + b"".join(self.final_events(_CHUNK, {"delta": last}, modality="text"))

    async def _pieces(self) -> AsyncGenerator[_Piece, None]:
        encoder, sound = self._encoder, deltas.AudioDeltas()
        async with contextlib.aclosing(self.dispatcher.outputs()) as outputs:
            async for modality, chunk in outputs:
                if modality == "text":
                    index, delta = (
                        self.record_metadata(chunk.meta),
                        deltas.text_delta(chunk, encoder is not None),
                    )
                    tokens = [] if self._top is None else chunk.meta.get("logprobs", [])
                    if delta or tokens:
                        yield _Piece(index, delta, tokens, "text")
                elif encoder and (delta := sound.delta(await encoder.encode(chunk))):
                    yield _Piece(0, delta, [], "audio")
        if encoder and (delta := sound.delta(await encoder.end(), last=True)):
            yield _Piece(0, delta, [], "audio")

    def _event(self, piece: _Piece) -> bytes:
        logprobs = deltas.logprobs(piece.tokens, self._top or 0) if piece.tokens else None
        choice = {"index": piece.choice, "delta": piece.delta, "logprobs": logprobs, "finish_reason": None}
        return self.event(_CHUNK, choice, modality=piece.modality)

    def _choice(self, index: int, message: Json, logprobs: large_json.EncodedArray) -> Json:
        if self._encoder and self._encoder.spool:
            data = large_json.Base64String(self._encoder.spool)
            said = {"data": data, "transcript": message["content"] or "", "expires_at": self.created}
            message["audio"] = self._audio | said
        return {
            "index": index,
            "message": message,
            "logprobs": None if self._top is None else {"content": logprobs, "refusal": None},
            "finish_reason": self.finish_reasons[index],
        }
