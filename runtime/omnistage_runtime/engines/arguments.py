"""Reads an engine's settings into a model, so that a wrong one stops the stage and is named."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from omnistage_api import Json, loader
from omnistage_runtime.errors import StartError

_Settings = TypeVar("_Settings", bound=BaseModel)


def parse(kind: type[_Settings], given: Json, where: str = "the stage") -> _Settings:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems = "; ".join(map(str, loader.to_problems(error)))
        raise StartError(f"In {where}, {problems}. Known keys: {', '.join(kind.model_fields)}.") from None
