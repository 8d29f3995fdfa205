"""The base class of the request models, which rejects unknown fields and drops those that have no effect."""

import json
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, model_validator
from pydantic_core import CoreSchema, PydanticCustomError

from omnistage_runtime.gateway.native.parsing import no_effect

_MAX_FIELDS = 1000

# The length constraint also makes pydantic reject lone surrogates, which no stage or tokenizer accepts.
Text = Annotated[str, Field(min_length=0)]
ModelName = Annotated[str, Field(max_length=1024)]
"""A request's `model`."""


def _stop_at_first_error(schema: Any) -> None:
    """Make every list and dict in a core schema stop validating at its first error.

    Only the first error is reported. One error for each item of a long list would block for seconds.
    """
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            schema["fail_fast"] = True
        _stop_at_first_error(list(schema.values()))
    elif isinstance(schema, list):
        for inner in schema:
            _stop_at_first_error(inner)


class RequestModel(BaseModel):
    """An object in a request. It rejects an unknown field, unless that cannot change the result."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    no_effect_fields: ClassVar[no_effect.Table] = {}
    """The fields that are accepted and dropped, with the values at which they have no effect."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        _stop_at_first_error(schema)
        return schema

    @model_validator(mode="before")
    @classmethod
    def _drop_fields_without_effect(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if len(given) > _MAX_FIELDS:
            raise ValueError(f"it has more than {_MAX_FIELDS:,} fields")
        return {key: value for key, value in given.items() if cls._has_effect(key, value)}

    @classmethod
    def _has_effect(cls, key: str, value: Any) -> bool:
        """Return whether a field is kept for validation.

        Raise for a field in `no_effect_fields` whose value would have an effect, because that is not
        supported.
        """
        if value is None:
            return False
        if value == "" and key not in no_effect.BLANK_IS_A_VALUE:
            return key in cls.model_fields and cls.model_fields[key].is_required()
        if key not in cls.no_effect_fields:
            return value != [] or key in cls.model_fields
        if no_effect.matches(value, cls.no_effect_fields[key]):
            return False
        context = {"field": key, "values": " or ".join(map(json.dumps, cls.no_effect_fields[key]))}
        raise PydanticCustomError("not_neutral", "is supported only as {values}", context)
