"""The messages of a chat request, and their conversion to the form that a stage gets."""

from typing import Any, Literal

from pydantic import AliasChoices, Field, field_validator, model_validator

from omnistage_api import Json
from omnistage_runtime.gateway.native.parsing import no_effect
from omnistage_runtime.gateway.native.parsing.request_model import RequestModel, Text

# Each type of media part, with the kind of file that it holds.
MEDIA_KINDS: dict[str, Literal["image", "video", "audio"]] = {
    "image_url": "image",
    "video_url": "video",
    "audio_url": "audio",
    "input_audio": "audio",
}


class InputAudio(RequestModel):
    """A recording in base64."""

    no_effect_fields = no_effect.MEDIA

    data: str


class MediaUrl(RequestModel):
    """A media file, as a data URL or an http(s) URL."""

    no_effect_fields = no_effect.MEDIA

    url: str


class ImageUrl(MediaUrl):
    """An image, and the detail in which the model should see it."""

    detail: Literal["auto", "low", "high", "original"] = "auto"


class ContentPart(RequestModel):
    """One part of a message's content: text, or a media file."""

    no_effect_fields = no_effect.PART

    type: Literal["text", "refusal", "image_url", "video_url", "audio_url", "input_audio"]
    text: Text | None = None
    refusal: Text | None = None
    image_url: ImageUrl | None = None
    video_url: MediaUrl | None = None
    audio_url: MediaUrl | None = None
    input_audio: InputAudio | None = None

    @model_validator(mode="after")
    def _check_fields_match_type(self) -> "ContentPart":
        if self.value is None:
            raise ValueError(f"a part of type {self.type!r} needs the field {self.type!r}")
        if others := self.model_fields_set - {"type", self.type}:
            raise ValueError(f"a part of type {self.type!r} cannot have the field {min(others)!r}")
        return self

    @property
    def value(self) -> Any:
        """The field that the part's `type` names."""
        return getattr(self, self.type)

    def for_stage(self, transcribed: bool) -> str | Json | None:
        """Return the part's text, a placeholder for its file, or None where a transcript will be inserted."""
        kind = MEDIA_KINDS.get(self.type)
        if kind is None:
            return str(self.value)
        return None if kind == "audio" and transcribed else {"type": kind}


class CalledFunction(RequestModel):
    """The function and arguments of an earlier tool call."""

    no_effect_fields = no_effect.CALLED_FUNCTION

    name: Text
    arguments: Text


class ToolCall(RequestModel):
    """A tool call that the model made in an earlier turn."""

    no_effect_fields = no_effect.TOOL_CALL

    type: Literal["function"] = "function"
    id: Text
    function: CalledFunction


class ChatMessage(RequestModel):
    """One turn of a conversation."""

    no_effect_fields = no_effect.MESSAGE

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[ContentPart]
    name: Text | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: Text | None = None
    reasoning: Text | None = Field(None, validation_alias=AliasChoices("reasoning", "reasoning_content"))

    @model_validator(mode="before")
    @classmethod
    def _default_content(cls, given: Any) -> Any:
        """Fill in `content` for a turn in which the model only called tools, or refused."""
        if not isinstance(given, dict) or given.get("role") != "assistant":
            return given
        kept = {key: value for key, value in given.items() if key != "refusal"}
        if given.get("content") is None and (given.get("tool_calls") or given.get("refusal")):
            kept["content"] = given.get("refusal") or []
        elif given.get("content") is None and given.get("audio"):
            raise ValueError(
                "the audio of an earlier response is not stored, so send its transcript as 'content'"
            )
        return kept

    @field_validator("content", mode="before")
    @classmethod
    def _wrap_text(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @model_validator(mode="after")
    def _check_fields_match_role(self) -> "ChatMessage":
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError("'tool_call_id' belongs on each message with the role 'tool', and on no other")
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only a message with the role 'assistant' can have 'tool_calls'")
        return self

    def for_stage(self, transcribed: bool) -> Json:
        """Return the message as a stage gets it. `transcribed` says whether a stage transcribes audio."""
        calls = {"tool_calls": [call.model_dump() for call in self.tool_calls]} if self.tool_calls else {}
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": [part.for_stage(transcribed) for part in self.content],
            **self.model_dump(include={"name", "tool_call_id", "reasoning"}, exclude_none=True),
            **calls,
        }
