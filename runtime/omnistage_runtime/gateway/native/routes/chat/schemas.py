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
# A stage compiles a schema to a grammar in recursive native code, which takes more than linear time.
MAX_BYTES = 256 << 10
MAX_OBJECTS = 5000
MAX_REFERENCES = 256
MAX_PATTERN = 2000
# The most properties in objects with minProperties or maxProperties. Their grammar has a rule for each
# property at each count.
MAX_COUNTED = 100


def _nested_objects(value: Any) -> Iterator[Json]:
    """Yield every JSON object in a value, at any depth."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _check_schema_size(schema: Json) -> Json:
    if len(msgspec.json.encode(schema)) > MAX_BYTES:
        raise ValueError(f"a schema may take {MAX_BYTES >> 10} KiB")
    nodes = list(_nested_objects(schema))
    if len(nodes) > MAX_OBJECTS:
        raise ValueError(f"a schema may hold {MAX_OBJECTS} JSON objects")
    references = {node["$ref"] for node in nodes if isinstance(node.get("$ref"), str)}
    if len(references) > MAX_REFERENCES:
        raise ValueError(f"a schema may refer to {MAX_REFERENCES} definitions")
    counted = [node for node in nodes if "minProperties" in node or "maxProperties" in node]
    if sum(len(_keys(node, "properties")) for node in counted) > MAX_COUNTED:
        raise ValueError(f"objects with minProperties or maxProperties may list {MAX_COUNTED} properties")
    for node in nodes:
        patterns = [node.get("pattern"), *_keys(node, "patternProperties")]
        if any(isinstance(pattern, str) and len(pattern) > MAX_PATTERN for pattern in patterns):
            raise ValueError(f"a pattern may have {MAX_PATTERN} characters")
    return schema


def _keys(schema: Json, keyword: str) -> list[str]:
    return list(schema[keyword]) if isinstance(schema.get(keyword), dict) else []


_Schema = Annotated[Json, AfterValidator(_check_schema_size)]
# A name is written into the grammar of a tool call with no escaping.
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
    def _check_properties(cls, schema: Json) -> Json:
        """Tool-call parsers read each argument's type here, even if no grammar checks the schema."""
        properties = schema.get("properties", {})
        if not isinstance(properties, dict) or not all(
            isinstance(value, dict) for value in properties.values()
        ):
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
    """Return the names of the functions that a `tool_choice` refers to."""
    if isinstance(choice, AllowedTools):
        return {tool.function.name for tool in choice.allowed_tools.tools}
    return {choice.function.name} if isinstance(choice, NamedTool) else set()


def for_stage(tools: list[Tool], choice: ToolChoice) -> Json:
    """Return the `tools` and `tool_choice` that a stage gets. `allowed_tools` becomes a shorter list."""
    if isinstance(choice, AllowedTools):
        allowed = named_functions(choice)
        tools = [tool for tool in tools if tool.function.name in allowed]
        choice = choice.allowed_tools.mode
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
    def _check_schema_matches_type(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the field 'json_schema' goes with the type 'json_schema', and with no other")
        return self

    def for_stage(self) -> Json:
        """Return the entry for a stage's parameters. Plain text needs none."""
        if self.type == "text":
            return {}
        return {"response_format": self.model_dump(by_alias=True, exclude_none=True)}
