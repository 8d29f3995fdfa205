"""Tools and response formats: the parts of a chat request that hold JSON schemas."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from pydantic import AfterValidator, Field, field_validator, model_validator

from omnistage_api import Json
from omnistage_runtime.gateway.native.parsing import no_effect
from omnistage_runtime.gateway.native.parsing.request_model import RequestModel, Text
from omnistage_runtime.gateway.native.routes.chat import generation

MAX_TOOLS = 128
# A stage turns a schema into a grammar with recursive native code, in a time that grows faster than these.
MAX_BYTES = 256 << 10
MAX_OBJECTS = 5000
MAX_REFERENCES = 256
MAX_PATTERN = 2000
# A grammar that counts an object's properties has a rule for each property at each count.
MAX_COUNTED = 100


def _objects(value: Any) -> Iterator[Json]:
    pending = [value]
    while pending:
        if isinstance(each := pending.pop(), dict):
            yield each
            pending += each.values()
        elif isinstance(each, list):
            pending += each


def _bounded(schema: Json) -> Json:
    if len(msgspec.json.encode(schema)) > MAX_BYTES:
        raise ValueError(f"a schema may take {MAX_BYTES >> 10} KiB")
    objects = list(_objects(schema))
    if len(objects) > MAX_OBJECTS:
        raise ValueError(f"a schema may hold {MAX_OBJECTS} JSON objects")
    if len({each["$ref"] for each in objects if isinstance(each.get("$ref"), str)}) > MAX_REFERENCES:
        raise ValueError(f"a schema may refer to {MAX_REFERENCES} definitions")
    counting = [each for each in objects if "minProperties" in each or "maxProperties" in each]
    if sum(len(_keys(each, "properties")) for each in counting) > MAX_COUNTED:
        raise ValueError(f"objects with minProperties or maxProperties may list {MAX_COUNTED} properties")
    patterns = [text for each in objects for text in (each.get("pattern"), *_keys(each, "patternProperties"))]
    if any(isinstance(pattern, str) and len(pattern) > MAX_PATTERN for pattern in patterns):
        raise ValueError(f"a pattern may have {MAX_PATTERN} characters")
    return schema


def _keys(schema: Json, keyword: str) -> list[str]:
    return list(schema[keyword]) if isinstance(schema.get(keyword), dict) else []


_Schema = Annotated[Json, AfterValidator(_bounded)]
# A name is written into the grammar of a call as it stands.
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]


class FunctionDefinition(RequestModel):
    """A function that the model may call, with the schema of its arguments."""

    no_effect_fields = no_effect.CHAT_ITEM

    name: _Name
    description: Text | None = None
    parameters: _Schema = {"type": "object", "properties": {}}
    strict: bool | None = None

    @field_validator("parameters")
    @classmethod
    def _lists_arguments(cls, schema: Json) -> Json:
        """Parsers look each argument's type up here, also where no grammar has checked the schema."""
        listed = schema.get("properties", {})
        if not isinstance(listed, dict) or not all(isinstance(each, dict) for each in listed.values()):
            raise ValueError("its 'properties' must give each argument a schema")
        return schema


class Tool(RequestModel):
    """An entry of a request's `tools`."""

    no_effect_fields = no_effect.CHAT_ITEM

    type: Literal["function"]
    function: FunctionDefinition


class _Named(RequestModel):
    name: _Name


class NamedTool(RequestModel):
    """A `tool_choice` that names one function."""

    type: Literal["function"]
    function: _Named


class _Allowed(RequestModel):
    mode: Literal["auto", "required"]
    tools: list[NamedTool] = Field(min_length=1, max_length=MAX_TOOLS)


class AllowedTools(RequestModel):
    """A `tool_choice` that limits the model to some of the tools."""

    type: Literal["allowed_tools"]
    allowed_tools: _Allowed


ToolChoice = Annotated[
    Literal["none", "auto", "required"] | NamedTool | AllowedTools,
    generation.with_single_error(
        "'none', 'auto', 'required', a function's name or 'allowed_tools' in OpenAI's form"
    ),
]


def named_functions(choice: ToolChoice | None) -> set[str]:
    if isinstance(choice, AllowedTools):
        return {tool.function.name for tool in choice.allowed_tools.tools}
    return {choice.function.name} if isinstance(choice, NamedTool) else set()


def for_stage(tools: list[Tool], choice: ToolChoice) -> Json:
    if isinstance(choice, AllowedTools):
        allowed = named_functions(choice)
        tools, choice = [tool for tool in tools if tool.function.name in allowed], choice.allowed_tools.mode
    return {
        "tools": [tool.model_dump(exclude_none=True) for tool in tools],
        "tool_choice": choice if isinstance(choice, str) else choice.model_dump(),
    }


class JsonSchema(RequestModel):
    """The schema that a structured response must follow."""

    name: Text
    description: Text | None = None
    schema_: _Schema = Field({"type": "object"}, alias="schema")
    strict: bool | None = None


class ResponseFormat(RequestModel):
    """A request's `response_format`: plain text, any JSON object, or JSON that follows a schema."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _holds_its_schema(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the field 'json_schema' goes with the type 'json_schema', and with no other")
        return self

    def for_stage(self) -> Json:
        """The key of `params`, or none for plain text."""
        written = self.model_dump(by_alias=True, exclude_none=True)
        return {} if self.type == "text" else {"response_format": written}
