"""The body of a chat completion request, as far as the native runtime supports it."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import AliasChoices, Field, ValidationInfo, field_validator, model_validator

from omnistage_api import Json
from omnistage_runtime.gateway.native.parsing import no_effect
from omnistage_runtime.gateway.native.parsing.request_model import RequestModel
from omnistage_runtime.gateway.native.routes import voices
from omnistage_runtime.gateway.native.routes.chat import conversation, generation, schemas
from omnistage_runtime.gateway.native.routes.chat.conversation import ChatMessage, ContentPart

MAX_MESSAGES = 10_000
MAX_PARTS = 20_000
MAX_FILES = 256

# The fields that the chat template reads, besides the messages and tools.
_TEMPLATE_FIELDS = (
    "reasoning_effort",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
)


class AudioOptions(RequestModel):
    """The voice and format of a spoken response."""

    voice: voices.Voice | None = None
    format: Literal["wav", "mp3", "flac", "opus", "aac", "pcm16"] | None = None


class ChatRequest(generation.TextGenerationRequest):
    """The body of a chat completion request."""

    no_effect_fields = no_effect.CHAT

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=generation.MAX_LOGPROBS)

    modalities: list[Literal["text", "audio"]] = Field(["text"], min_length=1)
    audio: AudioOptions = AudioOptions()
    voice: voices.Voice | None = Field(None, validation_alias=AliasChoices("voice", "speaker"))
    language: str = Field("Auto", max_length=64)

    tools: list[schemas.Tool] = Field([], max_length=schemas.MAX_TOOLS)
    tool_choice: schemas.ToolChoice = "auto"
    parallel_tool_calls: bool = True
    response_format: schemas.ResponseFormat = schemas.ResponseFormat(type="text")

    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    chat_template_kwargs: Json = {}
    add_generation_prompt: bool = True
    continue_final_message: bool = False

    @model_validator(mode="before")
    @classmethod
    def _read_nested_effort(cls, given: Any) -> Any:
        """LibreChat sends `reasoning_effort` as `reasoning: {"effort": ...}`."""
        reasoning = given.get("reasoning") if isinstance(given, dict) else None
        if not isinstance(reasoning, dict) or reasoning.keys() - {"effort"}:
            return given
        others = {key: value for key, value in given.items() if key != "reasoning"}
        return others | {"reasoning_effort": given.get("reasoning_effort") or reasoning.get("effort")}

    @field_validator("messages")
    @classmethod
    def _check_size(cls, messages: list[ChatMessage]) -> list[ChatMessage]:
        parts = [part for message in messages for part in message.content]
        texts = [part.value for part in parts if part.type not in conversation.MEDIA_KINDS]
        for count, limit, unit in (
            (len(parts), MAX_PARTS, "parts"),
            (len(parts) - len(texts), MAX_FILES, "media parts"),
            (sum(map(len, texts)), generation.MAX_CHARACTERS, "characters of text"),
        ):
            if count > limit:
                raise ValueError(f"it has {count:,} {unit}, and may have {limit:,}")
        return messages

    @field_validator("top_logprobs")
    @classmethod
    def _check_logprobs_enabled(cls, count: int, info: ValidationInfo) -> int:
        if count and not info.data.get("logprobs"):
            raise ValueError("it needs 'logprobs' to be true")
        return count

    @field_validator("tools")
    @classmethod
    def _check_unique_names(cls, tools: list[schemas.Tool]) -> list[schemas.Tool]:
        if len({tool.function.name for tool in tools}) < len(tools):
            raise ValueError("two functions have the same name")
        return tools

    @field_validator("tool_choice")
    @classmethod
    def _check_choice_in_tools(cls, choice: schemas.ToolChoice, info: ValidationInfo) -> schemas.ToolChoice:
        offered = {tool.function.name for tool in info.data.get("tools", ())}
        if missing := schemas.named_functions(choice) - offered:
            raise ValueError(f"'tools' has no function {min(missing)!r}")
        if choice == "required" and not offered:
            raise ValueError("it needs 'tools'")
        return choice

    @field_validator("continue_final_message")
    @classmethod
    def _check_no_generation_prompt(cls, continues: bool, info: ValidationInfo) -> bool:
        if continues and info.data.get("add_generation_prompt"):
            raise ValueError("it needs 'add_generation_prompt' to be false")
        return continues

    @property
    def spoken(self) -> bool:
        return "audio" in self.modalities

    def sampling(self) -> Json:
        params = super().sampling()
        if self.max_completion_tokens:
            params["max_tokens"] = self.max_completion_tokens
        if self.logprobs:
            params["logprobs"] = self.top_logprobs
        return params

    def media(self) -> Iterator[tuple[str, ContentPart]]:
        """Yield each media part in order, with the path of its URL or its data in the request."""
        for message_index, message in enumerate(self.messages):
            for part_index, part in enumerate(message.content):
                if part.type in conversation.MEDIA_KINDS:
                    field = "data" if part.input_audio else "url"
                    yield f"messages[{message_index}].content[{part_index}].{part.type}.{field}", part

    def params(self, transcribed: bool) -> Json:
        """Return the stages' parameters, except for sampling. A plain chat has only `messages`."""
        params: Json = {"messages": [message.for_stage(transcribed) for message in self.messages]}
        if self.tools:
            params |= schemas.for_stage(self.tools, self.tool_choice)
            params |= {"parallel_tool_calls": self.parallel_tool_calls, "stream": self.stream or self.spoken}
        return params | self.response_format.for_stage() | self._template_params()

    def needs(self, transcribed: bool) -> dict[str, str]:
        """Return the abilities that `params` and `logprobs` need, each with a field that requires it."""
        needs = {name: name for name in self._template_params() | self.response_format.for_stage()}
        for param, part in self.media():
            kind = conversation.MEDIA_KINDS[part.type]
            if kind != "audio" or not transcribed:
                needs.setdefault(kind, param)
        for index, message in enumerate(self.messages):
            if message.tool_calls:
                needs.setdefault("tools", f"messages[{index}].tool_calls")
            elif message.role == "tool":
                needs.setdefault("tools", f"messages[{index}].role")
        return needs | {name: name for name in ("tools", "logprobs") if getattr(self, name)}

    def _template_params(self) -> Json:
        return self.model_dump(include=set(_TEMPLATE_FIELDS), exclude_defaults=True)
