"""Resolves the voice that a request names, and builds the calls to the stages that generate speech."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from omnistage_api import Json
from omnistage_api.contract.routes import Route
from omnistage_runtime import abilities, openai_voices
from omnistage_runtime.gateway.native import dispatcher
from omnistage_runtime.gateway.native.served_pipeline import ServedPipeline
from omnistage_runtime.stage_client.attempts import StageCall

DEFAULT = "default"


def _unwrap_id(given: Any) -> Any:
    return given["id"] if isinstance(given, dict) and given.keys() == {"id"} else given


Voice = Annotated[str, Field(max_length=256), BeforeValidator(_unwrap_id)]
"""A name, or OpenAI's `{"id": name}`."""


def offered(pipeline: ServedPipeline, stages: Route) -> set[str]:
    """Return the names of the voices that the usable replicas of these stages report."""
    infos = (replica.info for stage_id in stages for replica in pipeline.replicas.usable(stage_id))
    return {name for info in infos if info for name in info.voices}


def choose(pipeline: ServedPipeline, stages: Route, name: str | None) -> str | None:
    """Return a voice's name as the stages spell it, or None for their default voice.

    Letter case is ignored. One of OpenAI's voice names means the default, unless the model has a voice of
    that name. An unknown name is returned unchanged, for the stage to reject.
    """
    available = offered(pipeline, stages)
    if name is None or name in available:
        return name
    folded = name.strip().casefold()
    if matching := [voice for voice in available if voice.casefold() == folded]:
        return min(matching)
    return None if folded == DEFAULT or folded in openai_voices.NAMES else name


def speech_calls(stages: Route, params: Json, language: str) -> list[StageCall]:
    """Return the calls to the speech stages. Only the first reads text, so only it gets the language."""
    first, *later = dispatcher.stage_calls(stages, params)
    if language.lower() != "auto":
        params = abilities.require(params | {"language": language}, {"language": "language"})
    return [first._replace(params=params), *later]
