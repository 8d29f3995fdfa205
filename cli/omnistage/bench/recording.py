"""Turns a streamed answer's bytes, and when each came, into a record of it. Only a whole answer gives one."""

import base64
import json
from collections.abc import Sequence
from typing import NamedTuple

from omnistage.bench import audio_duration
from omnistage.generate import tasks
from omnistage.generate.jobs import Job
from omnistage_api import Json

_BAD_ENDINGS = ("abort", "error")


class Arrival(NamedTuple):
    at: float
    seconds: float
    """Of sound."""


class Recording(NamedTuple):
    """Its times count from when the request was sent."""

    seconds: float
    sound: Sequence[Arrival] = ()
    text: Sequence[float] = ()
    """When each piece came."""
    tokens: int | None = None
    """Of text, by the server's count."""
    sample_rate: int | None = None


class Recorder:
    """Its methods raise AnswerError."""

    def __init__(self, job: Job) -> None:
        self._chat, self._spoken = tasks.TEXT in job.task.gives, tasks.SOUND in job.task.gives
        self._meter: audio_duration.Meter = (
            audio_duration.WavStream()
            if not self._chat
            else audio_duration.Samples()
            if job.ask.native
            else audio_duration.WavFiles()
        )
        self._line = bytearray()
        self._sound: list[Arrival] = []
        self._text: list[float] = []
        self._tokens: int | None = None
        self._finished = self._closed = False

    def feed(self, data: bytes, at: float) -> None:
        """Both runtimes write an event's data on one line."""
        *endings, rest = data.split(b"\n")
        for ending in endings:
            line, self._line = self._line + ending, bytearray()
            if line.startswith(b"data:"):
                self._read(bytes(line[5:]).strip(), at)
        self._line += rest

    def finish(self, at: float) -> Recording:
        if not (self._finished and self._closed):
            raise tasks.AnswerError("The stream ended before the answer did.")
        if self._spoken and not self._sound:
            raise tasks.AnswerError("The answer has no sound.")
        return Recording(at, self._sound, self._text, self._tokens, self._meter.rate if self._sound else None)

    def _read(self, data: bytes, at: float) -> None:
        if data == b"[DONE]":
            self._closed = True
            return
        try:
            event = json.loads(data)
            if error := event.get("error"):
                raise tasks.AnswerError(str(error["message"] if isinstance(error, dict) else error))
            (self._chat_event if self._chat else self._speech_event)(event, at)
        except (ValueError, LookupError, TypeError, AttributeError):
            quoted = data[:80].decode(errors="replace")
            raise tasks.AnswerError(f"An event is not what the API defines: {quoted}") from None

    def _speech_event(self, event: Json, at: float) -> None:
        if event["type"] == "speech.audio.delta":
            self._hear(event["audio"], at)
        elif event["type"] == "speech.audio.done":
            self._finished = self._closed = True

    def _chat_event(self, event: Json, at: float) -> None:
        if event.get("usage"):
            self._tokens = int(event["usage"]["completion_tokens"])
        for choice in event["choices"]:
            delta = choice.get("delta") or {}
            if event.get("modality") == "audio":
                # vLLM-Omni puts sound where text would be.
                self._hear((delta.get("audio") or {}).get("data") or delta.get("content"), at)
            elif any(delta.get(key) for key in ("content", "reasoning", "reasoning_content", "tool_calls")):
                self._text.append(at)
            if (reason := choice.get("finish_reason")) in _BAD_ENDINGS:
                raise tasks.AnswerError(f"The answer ended with the reason {reason!r}.")
            self._finished |= reason is not None

    def _hear(self, encoded: str | None, at: float) -> None:
        if encoded and (seconds := self._meter.seconds(base64.b64decode(encoded, validate=True))):
            self._sound.append(Arrival(at, seconds))
