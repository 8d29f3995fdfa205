"""Renders a conversation into a prompt, and its tools and response format into a grammar.

It uses the renderer and the parsers of vLLM's OpenAI-compatible server.
"""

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

TEMPLATE_FIELDS = frozenset(
    {"reasoning_effort", "chat_template_kwargs", "add_generation_prompt", "continue_final_message"}
)
_REQUEST_FIELDS = TEMPLATE_FIELDS | {"tools", "tool_choice", "parallel_tool_calls", "response_format"}
_PARSERS = {"tool_call_parser": ToolParserManager, "reasoning_parser": ReasoningParserManager}
# vLLM passes `chat_template_kwargs` in the same call as these arguments, which a client must not override.
_RESERVED_TEMPLATE_KWARGS = frozenset(
    {"chat_template", "conversation", "messages", "tools", "tokenize", "tokenizer_kwargs", "padding"}
    | {"truncation", "max_length", "return_dict", "return_tensors", "return_assistant_tokens_mask"}
)


class ChatOptions(BaseModel):
    """The options of `vllm serve` that belong to its API server, and not to its engine."""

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
    """Return the validated options. Call it before the model loads, so that a mistake shows at once."""
    own = {key: value for key, value in engine_args.items() if key in ChatOptions.model_fields}
    options = arguments.parse(ChatOptions, own)
    for key, manager in _PARSERS.items():
        name = engine_args.get(key)
        known = manager.list_registered()
        if name and name not in known and f"{key}_plugin" not in engine_args:
            raise StartError(f"vLLM has no {key} {name!r}; {errors.suggest_or_list(str(name), known)}")
    try:
        options.chat_template = chat_utils.load_chat_template(options.chat_template)
    except VLLMClientError as error:
        raise StartError(str(error)) from None
    return options


def structured_outputs_arguments(engine_args: Json) -> Json:
    """Return the engine argument that makes xgrammar the default backend for structured outputs.

    With vLLM's default, `auto`, the first schema that any client sends would choose the backend for all.
    """
    key = "structured_outputs_config"
    try:
        return {key: StructuredOutputsConfig(**{"backend": "xgrammar"} | engine_args.get(key, {}))}
    except (TypeError, ValueError) as error:
        raise StartError(f"The engine argument {key} is not valid: {error}") from None


class RenderedPrompt(NamedTuple):
    """A prompt for vLLM, with the sampling parameters that it needs."""

    prompt: Json
    sampling: Json
    """The sampling parameters for the tools and the response format.

    They are JSON, so that they can be sent to the next stage with a KV cache.
    """


class ChatRenderer:
    """Validates chat requests for one model, and makes their prompts and their output parsers."""

    def __init__(self, llm: AsyncLLM, options: ChatOptions) -> None:
        self._llm = llm
        self._options = options
        reasoning = llm.vllm_config.structured_outputs_config.reasoning_parser
        self._has_reasoning_parser = bool(reasoning)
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
        """Return whether the model has a chat template.

        A tokenizer that has no attribute `chat_template` implements the template in its own code.
        """
        return bool(self._options.chat_template or getattr(self._llm.tokenizer, "chat_template", True))

    def admit(self, params: Json) -> None:
        """Raise `RequestError` for tools, reasoning options or schemas that the model does not support."""
        if params.get("tool_choice", "none") != "none" and not self._options.calls_tools:
            message = "This model cannot call tools: its stage needs the engine argument tool_call_parser."
            raise RequestError(message, param="tools")
        if params.get("reasoning_effort", "none") != "none" and not self._may_reason():
            raise RequestError("This model does not reason, so it takes no effort.", param="reasoning_effort")
        if reserved := _RESERVED_TEMPLATE_KWARGS.intersection(params.get("chat_template_kwargs", ())):
            param = f"chat_template_kwargs.{min(reserved)}"
            raise RequestError(f"The field {param!r} is not supported.", param=param)
        if self._llm.vllm_config.structured_outputs_config.backend == "xgrammar":
            for param, schema in _strict_schemas(params):
                if not _is_enforceable(schema):
                    cause = "a keyword that the model cannot be bound to, such as multipleOf or uniqueItems"
                    raise RequestError(f"A schema in {param!r} has {cause}.", param=param)

    def build_request(self, params: Json) -> ChatCompletionRequest:
        """Return the parameters as the request object that vLLM's renderer and parsers take."""
        fields = {key: value for key, value in params.items() if key in _REQUEST_FIELDS}
        with request_errors.as_bad_request():
            request = ChatCompletionRequest(messages=[], **fields)
        # Some parsers number a new tool call by counting the calls in the conversation's history.
        request.messages = params.get("messages", [])
        return request

    async def render(
        self, request: ChatCompletionRequest, messages: list[Json], max_tokens: int
    ) -> RenderedPrompt:
        """Apply the chat template. It modifies `request`, which vLLM's parsers expect."""
        attachments = media.MediaAttachments(self._llm, messages)
        combined_grammar = self._tools_or_format_grammar(request)
        request.messages = attachments.messages
        request.max_completion_tokens = max_tokens
        # A model's own processor may raise any of these for media that do not suit it or the text.
        media_errors = (RuntimeError, AssertionError, LookupError) if attachments.files else ()
        with (
            attachments.attached(),
            request_errors.as_bad_request("messages", TypeError, RecursionError, *media_errors),
        ):
            # Skip vLLM's media cache. It would record a file as sent to the engine core, although the request
            # may still be rejected.
            result = await self._renderer.render_chat(request, skip_mm_cache=True)
        if isinstance(result, ErrorResponse):
            raise RequestError(result.error.message, param=result.error.param)
        _, prompts = result
        return RenderedPrompt(dict(prompts[0]), sampling_overrides(request) | combined_grammar)

    def new_parser(self, request: ChatCompletionRequest) -> Any:
        """Return a new vLLM parser for one choice, or None if the output can only be plain text."""
        if self._renderer.parser is None or not (self._has_reasoning_parser or request.tools):
            return None
        return self._renderer.parser(
            self._llm.tokenizer,
            request.tools,
            chat_template_kwargs=self._template_kwargs(request),
            model_config=self._llm.model_config,
        )

    def reasoning_options(self, request: ChatCompletionRequest, prompt: Json) -> Json:
        """Return the options of `AsyncLLM.generate` that exempt the model's reasoning from the grammar."""
        if not self._has_reasoning_parser:
            return {}
        ended = request._grammar_from_parser or self.new_parser(request).is_reasoning_end(
            prompt["prompt_token_ids"]
        )
        variables = {"chat_template_kwargs": self._template_kwargs(request)}
        return {"reasoning_ended": ended, "reasoning_parser_kwargs": variables}

    def _may_reason(self) -> bool:
        template = self._options.chat_template or getattr(self._llm.tokenizer, "chat_template", None)
        if self._has_reasoning_parser or not isinstance(template, str):
            return True
        return "reasoning_effort" in template or "enable_thinking" in template

    def _template_kwargs(self, request: ChatCompletionRequest) -> Json:
        options = self._options
        params = request.build_chat_params(options.chat_template, options.chat_template_content_format)
        return dict(params.with_defaults(options.default_chat_template_kwargs).chat_template_kwargs)

    def _tools_or_format_grammar(self, request: ChatCompletionRequest) -> Json:
        """Return a grammar that allows either a tool call or the response format.

        OpenAI allows a request to have both, and vLLM would ignore one of the two.
        """
        if request.tool_choice != "auto" or request.response_format is None:
            return {}
        forced = request.model_copy(update={"tool_choice": "required"})
        calls = self.new_parser(request).tool_parser.get_structural_tag(forced)
        if calls is None:
            message = "This model's tool_call_parser cannot offer both tools and a response format."
            raise RequestError(message, param="response_format")
        schema = request.extract_structured_outputs().json
        content = {"type": "json_schema", "json_schema": {"type": "object"} if schema is None else schema}
        tag = calls.model_dump()
        tag["format"] = {"type": "or", "elements": [tag["format"], content]}
        return {"structured_outputs": {"structural_tag": json.dumps(tag)}}


def _strict_schemas(params: Json) -> Iterator[tuple[str, Json]]:
    """Yield each schema that must be enforced, with its field. vLLM does not check the schemas of tools."""
    if format := params.get("response_format", {}).get("json_schema"):
        yield "response_format", format["schema"]
    for tool in params.get("tools", ()):
        if tool["function"].get("strict"):
            yield "tools", tool["function"]["parameters"]


def _is_enforceable(schema: Json) -> bool:
    try:
        return not backend_xgrammar.has_xgrammar_unsupported_json_features(schema)
    except TypeError:  # A `format` that is a list or an object.
        return False


def sampling_overrides(request: ChatCompletionRequest) -> Json:
    """Return the sampling parameters that the response format sets, and those that a parser has changed."""
    special = ("skip_special_tokens", "spaces_between_special_tokens")
    overrides: Json = {name: False for name in special if not getattr(request, name)}
    if grammar := request.extract_structured_outputs():
        names = [field.name for field in dataclasses.fields(grammar) if field.init]
        overrides["structured_outputs"] = {name: getattr(grammar, name) for name in names}
    return overrides
