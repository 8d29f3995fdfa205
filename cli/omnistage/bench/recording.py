"""Records when the text and the audio of a streamed response arrive."""

import base64
import json
from collections.abc import Sequence
from typing import NamedTuple

from omnistage.bench import audio_duration
from omnistage.generate import tasks
from omnistage.generate.jobs import PromptJob
from omnistage_api import Json

_FAILED_FINISH_REASONS = ("abort", "error")
_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "tool_calls")


class AudioArrival(NamedTuple):
    """When a chunk of audio arrived, and its duration."""

    at: float
    seconds: float


class Recording(NamedTuple):
    """The timing of one complete response. All times are seconds since the request was sent."""

    seconds: float
    audio: Sequence[AudioArrival] = ()
    text: Sequence[float] = ()
    """When each chunk of text arrived."""
    tokens: int | None = None
    """The number of text tokens, as the server reports it."""
    sample_rate: int | None = None


class StreamRecorder:
    """Parses one response's server-sent events into a `Recording`.

    Its methods raise `BadResponseError` if the response is malformed, incomplete or an error.
    """

    def __init__(self, job: PromptJob) -> None:
        self._is_chat = tasks.TEXT in job.task.output_modalities
        self._expects_audio = tasks.AUDIO in job.task.output_modalities
        self._durations = audio_duration.reader_for(self._is_chat, job.inputs.is_native)
        self._partial_line = bytearray()
        self._audio: list[AudioArrival] = []
        self._text: list[float] = []
        self._tokens: int | None = None
        self._has_finish_reason = False
        self._has_final_event = False

    def feed(self, data: bytes, at: float) -> None:
        """Take the next bytes of the body. Both runtimes write an event's data on one line."""
        *line_ends, rest = data.split(b"\n")
        for line_end in line_ends:
            line = bytes(self._partial_line + line_end)
            self._partial_line.clear()
            if line.startswith(b"data:"):
                self._read_event(line.removeprefix(b"data:").strip(), at)
        self._partial_line += rest

    def finish(self, at: float) -> Recording:
        """Return the recording of a body that has ended."""
        if not self._has_final_event or (self._is_chat and not self._has_finish_reason):
            raise tasks.BadResponseError("The stream ended before the response was complete.")
        if self._expects_audio and not self._audio:
            raise tasks.BadResponseError("The response has no audio.")
        sample_rate = self._durations.sample_rate if self._audio else None
        return Recording(at, self._audio, self._text, self._tokens, sample_rate)

    def _read_event(self, data: bytes, at: float) -> None:
        if data == b"[DONE]":
            # `[DONE]` is the final event of a chat only. Speech must end with `speech.audio.done`.
            self._has_final_event |= self._is_chat
            return
        try:
            event = json.loads(data)
            if error := event.get("error"):
                raise tasks.BadResponseError(str(error["message"] if isinstance(error, dict) else error))
            if self._is_chat:
                self._read_chat_event(event, at)
            else:
                self._read_speech_event(event, at)
        except (ValueError, LookupError, TypeError, AttributeError):
            excerpt = data[:80].decode(errors="replace")
            raise tasks.BadResponseError(f"An event is not what the API defines: {excerpt}") from None

    def _read_speech_event(self, event: Json, at: float) -> None:
        if event["type"] == "speech.audio.delta":
            self._add_audio(event["audio"], at)
        elif event["type"] == "speech.audio.done":
            self._has_final_event = True

    def _read_chat_event(self, event: Json, at: float) -> None:
        if event.get("usage"):
            self._tokens = int(event["usage"]["completion_tokens"])
        for choice in event["choices"]:
            delta = choice.get("delta") or {}
            if event.get("modality") == "audio":
                audio = delta.get("audio") or {}
                # vLLM-Omni puts the audio in `content`.
                self._add_audio(audio.get("data") or delta.get("content"), at)
            elif any(delta.get(field) for field in _TEXT_FIELDS):
                self._text.append(at)
            reason = choice.get("finish_reason")
            if reason in _FAILED_FINISH_REASONS:
                raise tasks.BadResponseError(f"The response ended with the reason {reason!r}.")
            if reason is not None:
                self._has_finish_reason = True

    def _add_audio(self, encoded: str | None, at: float) -> None:
        if not encoded:
            return
        seconds = self._durations.seconds(base64.b64decode(encoded, validate=True))
        if seconds:
            self._audio.append(AudioArrival(at, seconds))
