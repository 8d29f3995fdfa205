"""The voices that a request may name: those that the speaking stages say they have, and OpenAI's."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from omnistage_api.routes import Route
from omnistage_runtime.gateway.requests import Pipeline

DEFAULT = "default"
_OPENAI = frozenset("alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split())  # noqa: SIM905


def _name(given: Any) -> Any:
    return given["id"] if isinstance(given, dict) and given.keys() == {"id"} else given


Voice = Annotated[str, Field(max_length=256), BeforeValidator(_name)]
"""A name, or OpenAI's `{"id": name}`."""


def offered(pipeline: Pipeline, stages: Route) -> set[str]:
    profiles = (pipeline.replicas.pick(stage_id).profile for stage_id in stages)
    return {name for profile in profiles if profile for name in profile.voices}


def choose(pipeline: Pipeline, stages: Route, name: str | None) -> str | None:
    """The stages' `voice`. One of OpenAI's names means the default, unless the model has such a voice."""
    return None if name in {DEFAULT, *_OPENAI} - offered(pipeline, stages) else name
