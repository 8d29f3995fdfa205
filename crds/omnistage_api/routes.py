"""Which stages a request needs, read from the topology alone.

A request enters at the first stage that takes what it brings, and leaves at the first final stage from
there on that gives what it asks for.
"""

from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api.topology import InputType, OutputType, TopologyStage


class Routes(NamedTuple):
    """The stage ids behind each route. A range is empty where the pipeline cannot serve it."""

    transcription: range
    speech: range
    chat: range
    chat_listening: range
    """The stages before `chat` that turn its audio parts into text."""
    chat_speaking: range
    """The stages after `chat` that speak its answer."""


def find(stages: Sequence[TopologyStage]) -> Routes:
    chat = _span(stages, "messages", "text")
    transcription = _span(stages, "audio", "text")
    speech = _span(stages, "text", "audio")
    listening = speaking = range(0)
    if chat:
        listening = range(transcription.start, chat.start) if transcription else range(0)
        speaking = range(chat.stop, _span(stages, "messages", "audio").stop)
    if chat and chat.start in transcription:
        # The first text that clients can receive is already the answer, not the transcript.
        transcription = range(0)
    return Routes(transcription, speech, chat, listening, speaking)


def _span(stages: Sequence[TopologyStage], takes: InputType, gives: OutputType) -> range:
    first = next((stage.stage_id for stage in stages if stage.input_type == takes), len(stages))
    last = next((stage.stage_id for stage in stages[first:] if stage.final_output_type == gives), None)
    return range(0) if last is None else range(first, last + 1)
