"""Validation of an engine's settings against a pydantic model."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from omnistage_api import Json, loader
from omnistage_runtime.errors import StartError

_Settings = TypeVar("_Settings", bound=BaseModel)


def parse(kind: type[_Settings], given: Json, where: str = "the stage") -> _Settings:
    """Validate `given` with the pydantic class `kind`, and return the instance.

    Raise a `StartError` that names the invalid settings. `where` tells the user where they were set.
    """
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(map(str, loader.to_problems(error)))
        raise StartError(f"In {where}, {problems}. Known keys: {', '.join(kind.model_fields)}.") from None
