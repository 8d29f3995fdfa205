"""The body of a chat completion request, as far as the native runtime supports it."""

import base64
import binascii
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from omnistage_api import Json
from omnistage_runtime.chunks import HEARING_RATE, Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway import audio
from omnistage_runtime.gateway.requests import Body, Text, Voice

_SAMPLING = {"temperature", "top_p", "top_k", "seed", "stop", "presence_penalty", "frequency_penalty"}


class InputAudio(Body):
    # The format is read from the data itself.
    ignored = frozenset({"format"})

    data: str


class Part(Body):
    type: Literal["text", "input_audio"]
    text: Text | None = None
    input_audio: InputAudio | None = None

    @model_validator(mode="after")
    def _holds_its_type(self) -> "Part":
        if getattr(self, self.type) is None:
            raise ValueError(f"a part of type {self.type!r} needs the field {self.type!r}")
        return self


class Message(Body):
    # An earlier answer's sound is not kept, so the model reads its text, which must be in `content`.
    ignored = frozenset({"audio", "annotations", "parsed"})
    neutral = {"tool_calls": ([],)}

    role: Literal["system", "developer", "user", "assistant"]
    content: list[Part]
    name: Text | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def for_stage(self) -> Json:
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": [part.text if part.type == "text" else None for part in self.content],
        } | self.model_dump(include={"name"}, exclude_none=True)


class AudioOptions(Body):
    voice: Voice | None = None
    format: Literal["wav", "mp3", "flac", "opus", "aac", "pcm16"] | None = None


class StreamOptions(Body):
    ignored = frozenset({"include_obfuscation"})

    include_usage: bool = False


class ChatRequest(Body):
    ignored = frozenset(
        {"user", "metadata", "service_tier", "safety_identifier", "prompt_cache_key", "parallel_tool_calls"}
    )
    neutral = {
        "n": (1,),
        "store": (False,),
        "logprobs": (False,),
        "logit_bias": ({},),
        "tools": ([],),
        "tool_choice": ("none", "auto"),
        "response_format": ({"type": "text"},),
    }

    model: Text
    messages: list[Message] = Field(min_length=1)
    modalities: list[Literal["text", "audio"]] = Field(["text"], min_length=1)
    audio: AudioOptions = AudioOptions()
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    return_stage_metrics: bool = False
    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: list[Annotated[str, Field(min_length=1)]] | None = Field(None, max_length=16)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    def sampling(self) -> Json:
        limit = self.max_completion_tokens or self.max_tokens
        return self.model_dump(include=_SAMPLING, exclude_none=True) | (
            {"max_tokens": limit} if limit else {}
        )

    def audio_parts(self) -> Iterator[tuple[str, InputAudio]]:
        """Each audio part in order, with the path of its data."""
        for at, message in enumerate(self.messages):
            for index, part in enumerate(message.content):
                if part.type == "input_audio" and part.input_audio:
                    yield f"messages[{at}].content[{index}].input_audio.data", part.input_audio


def clips(request: ChatRequest) -> list[Chunk]:
    """The request's audio parts, decoded. This blocks."""
    decoded, seconds_left = [], float(audio.MAX_SECONDS)
    for param, part in request.audio_parts():
        try:
            data = base64.b64decode("".join(part.data.split()), validate=True)
        except (binascii.Error, ValueError):
            raise RequestError("The audio is not valid base64.", param=param) from None
        decoded.append(audio.decode(data, param, seconds_left))
        seconds_left -= len(decoded[-1].tensors["audio"]) / HEARING_RATE
    return decoded
