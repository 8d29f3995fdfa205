"""Validation of an engine's settings against a pydantic model."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from omnistage_api import Json, loader
from omnistage_runtime.errors import StartError

_Settings = TypeVar("_Settings", bound=BaseModel)


def parse(kind: type[_Settings], given: Json, where: str = "the stage") -> _Settings:
    """Return the settings as the model `kind`, or raise a `StartError` that names the invalid ones."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(map(str, loader.to_problems(error)))
        raise StartError(f"In {where}, {problems}. Known keys: {', '.join(kind.model_fields)}.") from None
