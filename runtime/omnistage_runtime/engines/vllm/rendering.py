"""The part of vLLM's own server that turns a conversation into a prompt, and tools into a grammar."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, model_validator
from vllm.config import StructuredOutputsConfig
from vllm.entrypoints import chat_utils
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.exceptions import VLLMClientError
from vllm.reasoning import ReasoningParserManager
from vllm.renderers.online_renderer import OnlineRenderer
from vllm.tool_parsers import ToolParserManager
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.structured_output import backend_xgrammar

from omnistage_api import Json, errors
from omnistage_runtime.engines import arguments
from omnistage_runtime.engines.vllm import media, request_errors
from omnistage_runtime.errors import RequestError, StartError

TEMPLATE = frozenset(
    {"reasoning_effort", "chat_template_kwargs", "add_generation_prompt", "continue_final_message"}
)
_FIELDS = TEMPLATE | {"tools", "tool_choice", "parallel_tool_calls", "response_format"}
_PARSERS = {"tool_call_parser": ToolParserManager, "reasoning_parser": ReasoningParserManager}
# vLLM passes a template's variables in the same call as these, which are not the client's to set.
_RESERVED = frozenset(
    {"chat_template", "conversation", "messages", "tools", "tokenize", "tokenizer_kwargs", "padding"}
    | {"truncation", "max_length", "return_dict", "return_tensors", "return_assistant_tokens_mask"}
)


class ChatOptions(BaseModel):
    """The options of `vllm serve` that are not its engine's."""

    model_config = ConfigDict(extra="forbid")

    chat_template: str | None = None
    chat_template_content_format: Literal["auto", "string", "openai"] = "auto"
    default_chat_template_kwargs: Json = {}
    tool_call_parser: str | None = None
    enable_auto_tool_choice: bool | None = None
    exclude_tools_when_tool_choice_none: bool = False

    @model_validator(mode="after")
    def _has_its_parser(self) -> "ChatOptions":
        if self.enable_auto_tool_choice and not self.tool_call_parser:
            raise ValueError("enable_auto_tool_choice needs a tool_call_parser")
        return self

    @property
    def calls_tools(self) -> bool:
        return bool(self.tool_call_parser) and self.enable_auto_tool_choice is not False


def read_options(engine_args: Json) -> ChatOptions:
    """Called before the model loads, so that a mistake shows at once."""
    options = arguments.parse(
        ChatOptions, {k: v for k, v in engine_args.items() if k in ChatOptions.model_fields}
    )
    for key, manager in _PARSERS.items():
        name, known = engine_args.get(key), manager.list_registered()
        if name and name not in known and f"{key}_plugin" not in engine_args:
            raise StartError(f"vLLM has no {key} {name!r}; {errors.suggest_or_list(str(name), known)}")
    try:
        options.chat_template = chat_utils.load_chat_template(options.chat_template)
    except VLLMClientError as error:
        raise StartError(str(error)) from None
    return options


def grammars(engine_args: Json) -> Json:
    """With vLLM's default, `auto`, the first schema that a client sends would choose the backend for all."""
    key = "structured_outputs_config"
    try:
        return {key: StructuredOutputsConfig(**{"backend": "xgrammar"} | engine_args.get(key, {}))}
    except (TypeError, ValueError) as error:
        raise StartError(f"The engine argument {key} is not valid: {error}") from None


class RenderedPrompt(NamedTuple):
    prompt: Json
    sampling: Json
    """What the tools and the response format need. It is JSON, so that it can go with a KV cache."""


class ChatRenderer:
    def __init__(self, llm: AsyncLLM, options: ChatOptions) -> None:
        self._llm, self._options = llm, options
        reasoning = llm.vllm_config.structured_outputs_config.reasoning_parser
        self._reasons = bool(reasoning)
        self._renderer = OnlineRenderer(
            llm.model_config,
            llm.renderer,
            request_logger=None,
            chat_template=options.chat_template,
            chat_template_content_format=options.chat_template_content_format,
            default_chat_template_kwargs=options.default_chat_template_kwargs,
            enable_auto_tools=options.calls_tools,
            exclude_tools_when_tool_choice_none=options.exclude_tools_when_tool_choice_none,
            tool_parser=options.tool_call_parser,
            reasoning_parser=reasoning,
        )

    def has_template(self) -> bool:
        """A base model's tokenizer says that it has none. Some others keep theirs in code."""
        return bool(self._options.chat_template or getattr(self._llm.tokenizer, "chat_template", True))

    def admit(self, params: Json) -> None:
        if params.get("tool_choice", "none") != "none" and not self._options.calls_tools:
            message = "This model cannot call tools: its stage needs the engine argument tool_call_parser."
            raise RequestError(message, param="tools")
        if params.get("reasoning_effort", "none") != "none" and not self._may_reason():
            raise RequestError("This model does not reason, so it takes no effort.", param="reasoning_effort")
        if reserved := _RESERVED.intersection(params.get("chat_template_kwargs", ())):
            param = f"chat_template_kwargs.{min(reserved)}"
            raise RequestError(f"The field {param!r} is not supported.", param=param)
        if self._llm.vllm_config.structured_outputs_config.backend == "xgrammar":
            for param, schema in _binding_schemas(params):
                if not _enforceable(schema):
                    cause = "a keyword that the model cannot be bound to, such as multipleOf or uniqueItems"
                    raise RequestError(f"A schema in {param!r} has {cause}.", param=param)

    def request(self, params: Json) -> ChatCompletionRequest:
        fields = {key: value for key, value in params.items() if key in _FIELDS}
        with request_errors.as_bad_request():
            request = ChatCompletionRequest(messages=[], **fields)
        # Some parsers number a call after those in the history.
        request.messages = params.get("messages", [])
        return request

    async def render(self, request: ChatCompletionRequest, messages: list[Json], room: int) -> RenderedPrompt:
        """This changes `request`, as vLLM's parsers expect. `room` is for the answer's tokens."""
        attachments, either = media.MediaAttachments(self._llm, messages), self._call_or_format(request)
        request.messages, request.max_completion_tokens = attachments.messages, room
        # A model's own processor raises whatever it likes at media that do not suit it or the text.
        also = (RuntimeError, AssertionError, LookupError) if attachments.files else ()
        with (
            attachments.attached(),
            request_errors.as_bad_request("messages", TypeError, RecursionError, *also),
        ):
            # vLLM's usual cache takes a file as sent to the engine, though the request may yet be refused.
            result = await self._renderer.render_chat(request, skip_mm_cache=True)
        if isinstance(result, ErrorResponse):
            raise RequestError(result.error.message, param=result.error.param)
        return RenderedPrompt(dict(result[1][0]), constraints(request) | either)

    def parser(self, request: ChatCompletionRequest) -> Any:
        """A new one of vLLM's parsers, or None if the answer can only be plain text."""
        if self._renderer.parser is None or not (self._reasons or request.tools):
            return None
        variables, config = self._variables(request), self._llm.model_config
        return self._renderer.parser(
            self._llm.tokenizer, request.tools, chat_template_kwargs=variables, model_config=config
        )

    def reasoning(self, request: ChatCompletionRequest, prompt: Json) -> Json:
        """The arguments of `AsyncLLM.generate` that keep a grammar off the model's reasoning."""
        if not self._reasons:
            return {}
        ended = request._grammar_from_parser or self.parser(request).is_reasoning_end(
            prompt["prompt_token_ids"]
        )
        variables = {"chat_template_kwargs": self._variables(request)}
        return {"reasoning_ended": ended, "reasoning_parser_kwargs": variables}

    def _may_reason(self) -> bool:
        template = self._options.chat_template or getattr(self._llm.tokenizer, "chat_template", None)
        if self._reasons or not isinstance(template, str):
            return True
        return "reasoning_effort" in template or "enable_thinking" in template

    def _variables(self, request: ChatCompletionRequest) -> Json:
        options = self._options
        params = request.build_chat_params(options.chat_template, options.chat_template_content_format)
        return dict(params.with_defaults(options.default_chat_template_kwargs).chat_template_kwargs)

    def _call_or_format(self, request: ChatCompletionRequest) -> Json:
        """With tools and a response format, OpenAI's model gives either. vLLM would drop one of the two."""
        if request.tool_choice != "auto" or request.response_format is None:
            return {}
        forced = request.model_copy(update={"tool_choice": "required"})
        if (calls := self.parser(request).tool_parser.get_structural_tag(forced)) is None:
            message = "This model's tool_call_parser cannot offer both tools and a response format."
            raise RequestError(message, param="response_format")
        schema = request.extract_structured_outputs().json
        answer = {"type": "json_schema", "json_schema": {"type": "object"} if schema is None else schema}
        tag = calls.model_dump()
        tag["format"] = {"type": "or", "elements": [tag["format"], answer]}
        return {"structured_outputs": {"structural_tag": json.dumps(tag)}}


def _binding_schemas(params: Json) -> Iterator[tuple[str, Json]]:
    """Those that the client counts on. vLLM checks none that goes into the grammar of a call."""
    if format := params.get("response_format", {}).get("json_schema"):
        yield "response_format", format["schema"]
    for tool in params.get("tools", ()):
        if tool["function"].get("strict"):
            yield "tools", tool["function"]["parameters"]


def _enforceable(schema: Json) -> bool:
    try:
        return not backend_xgrammar.has_xgrammar_unsupported_json_features(schema)
    except TypeError:  # A `format` that is a list or an object.
        return False


def constraints(request: ChatCompletionRequest) -> Json:
    """The sampling parameters that the response format sets, and those that a parser has changed."""
    special = ("skip_special_tokens", "spaces_between_special_tokens")
    found: Json = {name: False for name in special if not getattr(request, name)}
    if grammar := request.extract_structured_outputs():
        names = [field.name for field in dataclasses.fields(grammar) if field.init]
        found["structured_outputs"] = {name: getattr(grammar, name) for name in names}
    return found
