"""What the resource models share: the two naming conventions, and a way to attach CEL rules."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from omnistage_api import Json, errors


class SnakeModel(BaseModel):
    """A part of a resource whose keys follow vLLM-Omni's deploy files."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _read_as_kubernetes_does(cls, given: Any) -> Any:
        """Treat a null field as absent, and name the likely field behind a misspelt one."""
        if not isinstance(given, dict):
            return given
        known = {field.alias or name for name, field in cls.model_fields.items()}
        unknown = [str(key) for key in given if key not in known]
        if unknown and cls.model_config.get("extra") == "forbid":
            remedy = errors.choices(unknown[0], known)
            raise PydanticCustomError(
                "unknown_field", "unknown field; {remedy}", {"field": unknown[0], "remedy": remedy}
            )
        return {key: value for key, value in given.items() if value is not None}


class CamelModel(SnakeModel):
    """A part of a resource whose keys follow Kubernetes."""

    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True)


class Written(BaseModel):
    """A part of a resource that the operator writes. Fields of a later release are passed over."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        frozen=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
    )

    def wire(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


def rules(*checks: tuple[str, str, str]) -> Json:
    """CEL rules for a schema, each given as (field path, expression, message)."""
    return {
        "x-kubernetes-validations": [
            {"rule": rule, "message": message} | ({"fieldPath": path} if path else {})
            for path, rule, message in checks
        ]
    }
