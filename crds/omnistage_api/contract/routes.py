"""Finds the stages that each kind of request runs, from the topology alone.

A request enters at each stage that takes its type of input and has no such stage upstream. It ends at the
first final stage downstream that has the requested type of output, and runs every stage in between.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_api.v1alpha1.topology import InputType, OutputType, TopologyStage

Route: TypeAlias = tuple[int, ...]
"""Stage ids in order, where the last stage gives the response. The tuple is empty if the pipeline lacks the
route."""


class Routes(NamedTuple):
    """The stages of each kind of request in one pipeline."""

    transcription: Route
    speech: Route
    chat: Route
    chat_listening: Route
    """The stages before `chat` that turn its audio parts into text."""
    chat_speaking: Route
    """The stages after `chat` that turn its response into audio."""
    images: Route
    videos: Route


def find(stages: Sequence[TopologyStage]) -> Routes:
    """Return the routes of a topology."""
    chat = _route_between(stages, "messages", "text")
    transcription = _route_between(stages, "audio", "text")
    after_audio_input = _downstream(stages, entry_stages(stages, "audio"))
    chat_entries = entry_stages(stages, "messages")
    listening: set[int] = set()
    speaking: set[int] = set()
    if chat:
        speaking = {*_route_between(stages, "messages", "audio")} - {*chat}
    if chat and after_audio_input >= chat_entries:
        listening = (after_audio_input & _upstream(stages, chat_entries)) - chat_entries
    if chat_entries & {*transcription}:
        # The first text that clients can receive is already the chat response, not the transcript.
        transcription = ()
    return Routes(
        transcription=transcription,
        speech=_route_between(stages, "text", "audio"),
        chat=chat,
        chat_listening=_route(listening),
        chat_speaking=_route(speaking),
        images=_route_between(stages, "prompt", "image"),
        videos=_route_between(stages, "prompt", "video"),
    )


def entry_stages(stages: Sequence[TopologyStage], input_type: InputType) -> set[int]:
    """Return the stages at which a request with this type of input enters the pipeline."""
    matching = {stage.stage_id for stage in stages if stage.input_type == input_type}
    return {stage_id for stage_id in matching if _upstream(stages, [stage_id]) & matching == {stage_id}}


def _route_between(stages: Sequence[TopologyStage], input_type: InputType, output_type: OutputType) -> Route:
    reached = _downstream(stages, entry_stages(stages, input_type))
    exits = sorted(stage_id for stage_id in reached if stages[stage_id].final_output_type == output_type)
    return _route(reached & _upstream(stages, exits[:1]))


def _downstream(stages: Sequence[TopologyStage], starts: Iterable[int]) -> set[int]:
    found = set(starts)
    for stage in stages:
        if found.intersection(stage.input_sources):
            found.add(stage.stage_id)
    return found


def _upstream(stages: Sequence[TopologyStage], ends: Iterable[int]) -> set[int]:
    found = set(ends)
    for stage in reversed(stages):
        if stage.stage_id in found:
            found.update(stage.input_sources)
    return found


def _route(stage_ids: set[int]) -> Route:
    return tuple(sorted(stage_ids))
