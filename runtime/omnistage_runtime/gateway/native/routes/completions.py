"""`POST /v1/completions`: continues each prompt with the chat model, without a chat template."""

import contextlib
import itertools
from collections.abc import AsyncGenerator
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import Field, field_validator

from omnistage_api import Json
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import media_types, responses
from omnistage_runtime.gateway.native import large_json
from omnistage_runtime.gateway.native.dispatcher import RequestDispatcher
from omnistage_runtime.gateway.native.parsing import bodies, no_effect
from omnistage_runtime.gateway.native.routes.chat import generation, schemas, stage_params, text_response
from omnistage_runtime.gateway.native.served_pipeline import PipelineDependency

MAX_CHOICES = 1024

_OBJECT_TYPE = "text_completion"
_LOGPROB_KEYS = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
_Text = Annotated[str, Field(min_length=1)]
_Tokens = Annotated[list[Annotated[generation.TokenId, Field(strict=True)]], Field(min_length=1)]
_Prompt = _Text | _Tokens | Annotated[list[_Text | _Tokens], Field(min_length=1)]

router = APIRouter(route_class=bodies.BoundedRoute)


class CompletionRequest(generation.TextGenerationRequest):
    """The body of a text completion request."""

    no_effect_fields = no_effect.COMPLETION

    prompt: Annotated[
        _Prompt, generation.with_single_error("text, token ids or a list of either, and none empty")
    ]
    max_tokens: int = Field(16, ge=0, lt=2**31)
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=generation.MAX_LOGPROBS)
    response_format: schemas.ResponseFormat = schemas.ResponseFormat(type="text")

    @field_validator("prompt")
    @classmethod
    def _check_size(cls, prompt: _Prompt) -> _Prompt:
        if sum(map(len, _as_prompt_list(prompt))) > generation.MAX_CHARACTERS:
            raise ValueError(f"it may have {generation.MAX_CHARACTERS:,} characters")
        return prompt

    def sampling(self) -> Json:
        return super().sampling() | ({} if self.logprobs is None else {"logprobs": self.logprobs})

    def params(self) -> Json:
        """Return the stages' parameters, except for sampling."""
        return {"prompts": _as_prompt_list(self.prompt), "echo": self.echo} | self.response_format.for_stage()

    def needs(self) -> dict[str, str]:
        """Return the abilities that this request needs, each with a field that requires it."""
        # Each row holds whether an ability is needed, the ability, and the field that needs it.
        conditions = [
            (True, "prompts", "prompt"),
            (len(_as_prompt_list(self.prompt)) > 1, "n", "prompt"),
            (self.max_tokens == 0, "echo", "max_tokens"),
            (self.echo, "echo", "echo"),
            (self.logprobs is not None, "logprobs", "logprobs"),
            (self.response_format.type != "text", "response_format", "response_format"),
        ]
        return {ability: param for is_needed, ability, param in conditions if is_needed}


def _as_prompt_list(prompt: Any) -> list[str | list[int]]:
    return [prompt] if isinstance(prompt, str) or isinstance(prompt[0], int) else prompt


@router.post("/v1/completions")
async def complete(request: CompletionRequest, pipeline: PipelineDependency) -> Response:
    pipeline.require(request.model, pipeline.routes.chat, "complete text")
    request.model = pipeline.name  # The response has the served name, also for an alias.
    params = request.params()
    choices = len(params["prompts"]) * request.n
    if choices > MAX_CHOICES:
        message = f"The number of prompts times 'n' may be at most {MAX_CHOICES}, not {choices}."
        raise RequestError(message, param="prompt")
    calls = stage_params.text_calls(request, pipeline, params, request.needs())
    calls = stage_params.with_stage_sampling(calls, request, pipeline)
    dispatcher = RequestDispatcher(
        pipeline.replicas, "completions", calls, inputs=[], whole=not request.stream
    )
    response = _CompletionResponse(dispatcher, request, choices)
    if request.stream:
        return responses.StreamedResponse(response.events(), media_types.EVENT_STREAM)
    return responses.StreamedResponse(response.whole(), media_types.JSON)


class _CompletionResponse(text_response.TextResponse):
    """Writes a completion response, either as one JSON body or as server-sent events."""

    def __init__(self, dispatcher: RequestDispatcher, request: CompletionRequest, choices: int) -> None:
        super().__init__(dispatcher, request, "cmpl", choices)
        self._has_logprobs = request.logprobs is not None
        # As with OpenAI, offsets count from the prompt's start, unless the prompt was sent as token ids.
        starts = [
            0 if request.echo or isinstance(prompt, list) else len(prompt)
            for prompt in _as_prompt_list(request.prompt)
        ]
        self._offsets = [start for start in starts for _ in range(request.n)]

    async def whole(self) -> AsyncGenerator[bytes, None]:
        texts: list[list[str]] = [[] for _ in self.finish_reasons]
        arrays = [{key: large_json.EncodedArray() for key in _LOGPROB_KEYS} for _ in self.finish_reasons]
        async with contextlib.aclosing(self.dispatcher.outputs()) as outputs:
            async for _, chunk in outputs:
                index = self.record_metadata(chunk.meta)
                text_response.reserve_text(chunk.text)
                texts[index].append(chunk.text)
                for key, items in self._logprobs(index, chunk.meta.get("logprobs", [])).items():
                    arrays[index][key].extend(items)
        choices = [
            self._choice(index, "".join(texts[index]), arrays[index], reason)
            for index, reason in enumerate(self.finish_reasons)
        ]
        async for part in large_json.pieces(self.body(_OBJECT_TYPE, choices)):
            yield part

    async def events(self) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(self.dispatcher.outputs()) as outputs:
            async for _, chunk in outputs:
                index = self.record_metadata(chunk.meta)
                tokens = chunk.meta.get("logprobs", [])
                if chunk.text or tokens:
                    logprobs = self._logprobs(index, tokens) if self._has_logprobs else None
                    yield self.event(_OBJECT_TYPE, self._choice(index, chunk.text, logprobs, None))
        yield b"".join(self.final_events(_OBJECT_TYPE, {"text": ""}))

    def _choice(self, index: int, text: str, logprobs: Json | None, reason: str | None) -> Json:
        logprobs = logprobs if self._has_logprobs else None
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": reason}

    def _logprobs(self, index: int, tokens: list[Json]) -> Json:
        lengths = (len(token["token"]) for token in tokens)
        offsets = list(itertools.accumulate(lengths, initial=self._offsets[index]))
        self._offsets[index] = offsets.pop()
        return {
            "tokens": [token["token"] for token in tokens],
            "token_logprobs": [token["logprob"] for token in tokens],
            "top_logprobs": [_top_logprobs(token) for token in tokens],
            "text_offset": offsets,
        }


def _top_logprobs(token: Json) -> dict[str, float] | None:
    """Return a token's alternatives, or None for the first token of a prompt, which has none.

    If two alternatives have the same text, the more likely one is kept.
    """
    by_token: dict[str, float] = {}
    for alternative in token["top_logprobs"]:
        by_token.setdefault(alternative["token"], alternative["logprob"])
    return by_token or None
