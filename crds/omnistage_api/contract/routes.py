"""Which stages a request needs, read from the topology alone.

A request enters at each stage that takes what it brings and has no such stage upstream of it. It leaves at
the first final stage from there on that gives what it asks for, and runs every stage in between.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_api.v1alpha1.topology import InputType, OutputType, TopologyStage

Route: TypeAlias = tuple[int, ...]
"""Stage ids in order. The last one's output is the route's. It is empty where the pipeline cannot serve."""


class Routes(NamedTuple):
    transcription: Route
    speech: Route
    chat: Route
    chat_listening: Route
    """The stages before `chat` that turn its audio parts into text."""
    chat_speaking: Route
    """The stages after `chat` that speak its answer."""
    images: Route
    videos: Route


def find(stages: Sequence[TopologyStage]) -> Routes:
    chat = _span(stages, "messages", "text")
    transcription = _span(stages, "audio", "text")
    hearing = _downstream(stages, entry_stages(stages, "audio"))
    readers = entry_stages(stages, "messages")
    listening = speaking = set[int]()
    if chat:
        speaking = {*_span(stages, "messages", "audio")} - {*chat}
    if chat and hearing >= readers:
        listening = (hearing & _upstream(stages, readers)) - readers
    if readers & {*transcription}:
        # The first text that clients can receive is already the answer, not the transcript.
        transcription = ()
    return Routes(
        transcription=transcription,
        speech=_span(stages, "text", "audio"),
        chat=chat,
        chat_listening=_route(listening),
        chat_speaking=_route(speaking),
        images=_span(stages, "prompt", "image"),
        videos=_span(stages, "prompt", "video"),
    )


def entry_stages(stages: Sequence[TopologyStage], takes: InputType) -> set[int]:
    takers = {stage.stage_id for stage in stages if stage.input_type == takes}
    return {each for each in takers if _upstream(stages, [each]) & takers == {each}}


def _span(stages: Sequence[TopologyStage], takes: InputType, gives: OutputType) -> Route:
    reached = _downstream(stages, entry_stages(stages, takes))
    exits = sorted(each for each in reached if stages[each].final_output_type == gives)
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
