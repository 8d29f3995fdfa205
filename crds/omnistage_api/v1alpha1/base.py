"""The base classes of the resource models, and a function that attaches CEL rules to a schema."""

from collections.abc import Collection, Iterable
from typing import Any, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import InitErrorDetails, PydanticCustomError

from omnistage_api import Json, errors


class SnakeModel(BaseModel):
    """A part of a resource whose keys follow vLLM-Omni's deploy files."""

    # Strict, because the API server does not read "2" as a number or 1 as true.
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _read_as_kubernetes_does(cls, given: Any) -> Any:
        """Treat a null field or map entry as absent, and suggest the right name for a misspelt field."""
        if not isinstance(given, dict):
            return given
        types = {field.alias or name: field.annotation for name, field in cls.model_fields.items()}
        if cls.model_config.get("extra") == "forbid":
            reject_unknown(given, types)
        result = {}
        for key, value in given.items():
            if get_origin(types.get(key)) is dict and isinstance(value, dict):
                result[key] = {name: item for name, item in value.items() if item is not None}
            # The API server keeps a null in a key that the schema lacks. Such a null unsets an inherited
            # value.
            elif value is not None or key not in types:
                result[key] = value
        return result


class CamelModel(SnakeModel):
    """A part of a resource whose keys follow Kubernetes."""

    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True)


class StatusModel(BaseModel):
    """A part of a resource that the operator writes. Fields of a later release are ignored."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        frozen=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
    )

    def wire(self) -> Json:
        """Return the value as it is sent to the API server."""
        return self.model_dump(mode="json", exclude_none=True)


def reject_unknown(keys: Iterable[str], known: Collection[str]) -> None:
    """Inside a validator, report each unknown key at its own path, with the field that was likely meant."""
    unknown = [str(key) for key in keys if key not in known][: errors.MAX_PROBLEMS_OF_A_KIND]
    details: list[InitErrorDetails] = [
        {
            "type": PydanticCustomError(
                "unknown_field", "unknown field; {remedy}", {"remedy": errors.suggest_or_list(key, known)}
            ),
            "loc": (key,),
            "input": key,
        }
        for key in unknown
    ]
    if details:
        raise ValidationError.from_exception_data("fields", details)


def rules(*checks: tuple[str, str, str]) -> Json:
    """Return the schema extension for these CEL rules. Each is a field path, an expression and a message."""
    return {
        "x-kubernetes-validations": [
            {"rule": rule, "message": message} | ({"fieldPath": path} if path else {})
            for path, rule, message in checks
        ]
    }
