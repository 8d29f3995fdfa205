"""The kinds of request: how each is asked of either runtime, and how its answer becomes files."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast, get_args

import numpy as np
from pydantic import BaseModel

from omnistage_api import Json
from omnistage_runtime import chunks
from omnistage_runtime.gateway.native import audio
from omnistage_runtime.gateway.native.routes import images_protocol, speech, transcriptions, videos_protocol
from omnistage_runtime.gateway.native.routes.chat import protocol
from omnistage_runtime.media import encode

TEXT, SOUND, IMAGE, VIDEO = "text", "sound", "image", "video"


class Ask(NamedTuple):
    text: str
    native: bool
    """Whether Omnistage's own runtime answers. vLLM-Omni names some fields differently."""
    format: str
    voice: str | None = None
    system: str | None = None


class Reply(NamedTuple):
    headers: Mapping[str, str]
    body: bytes


class Answer(NamedTuple):
    outputs: dict[str, bytes]
    input_tokens: int | None = None
    output_tokens: int | None = None
    stages: Sequence[Json] = ()
    cut_short: bool = False


class AnswerError(Exception):
    """One prompt has no output, for this reason."""


class Task(NamedTuple):
    path: str
    takes: str
    gives: tuple[str, ...]
    settings: set[str]
    """Those of the settings with a flag of their own that apply to it."""
    fields: Callable[[Ask], Json]
    answer: Callable[[Ask, Reply], Answer]
    schema: type[BaseModel]
    """What the native runtime accepts."""
    formats: Sequence[str] = tuple(dict.fromkeys(("wav", *audio.FORMATS)))
    """The default comes first."""
    form: bool = False
    files: str = "file"
    """The form's field for a prompt's files."""


def _chat_fields(ask: Ask) -> Json:
    system = [{"role": "system", "content": ask.system}] if ask.system else []
    return {"messages": [*system, {"role": "user", "content": ask.text}], "modalities": ["text"]}


def _spoken_chat_fields(ask: Ask) -> Json:
    sound = {"format": "pcm16" if ask.format == "pcm" else ask.format}
    voiced = {"audio": sound | _voice(ask)} if ask.native else {"audio": sound} | _voice(ask)
    return _chat_fields(ask) | {"modalities": ["text", "audio"]} | voiced


def _chat_answer(ask: Ask, reply: Reply) -> Answer:
    body = json.loads(reply.body)
    choice, usage = body["choices"][0], body.get("usage") or {}
    outputs = {TEXT: _line(choice["message"]["content"] or "")}
    if sound := choice["message"].get("audio"):
        outputs[SOUND] = base64.b64decode(sound["data"])
    tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return Answer(outputs, *tokens, body.get("stage_metrics", []), choice["finish_reason"] == "length")


def _speech_fields(ask: Ask) -> Json:
    """The native runtime streams, so its headers lack the length. Its samples are encoded here instead."""
    format = (
        {"response_format": "pcm", "stream_format": "sse"} if ask.native else {"response_format": ask.format}
    )
    return {"input": ask.text} | format | _voice(ask)


def _speech_answer(ask: Ask, reply: Reply) -> Answer:
    if not ask.native:
        counts = (reply.headers.get(f"X-VLLM-OMNI-{side}-TOKENS") for side in ("INPUT", "OUTPUT"))
        read, written = (None if count is None else int(count) for count in counts)
        return Answer({SOUND: reply.body}, read, written)
    *deltas, last = (json.loads(line[5:]) for line in reply.body.splitlines() if line.startswith(b"data:"))
    if last.get("type") != "speech.audio.done":
        raise AnswerError(last["error"]["message"] if "error" in last else "The answer was broken off.")
    sound = _encode(b"".join(base64.b64decode(delta["audio"]) for delta in deltas), ask.format)
    usage = last["usage"]
    return Answer(
        {SOUND: sound}, usage["input_tokens"] or None, usage["output_tokens"] or None, last["stage_metrics"]
    )


def _transcription_answer(ask: Ask, reply: Reply) -> Answer:
    body = json.loads(reply.body)
    return Answer({TEXT: _line(body["text"])}, stages=body.get("stage_metrics", []))


def _image_answer(ask: Ask, reply: Reply) -> Answer:
    body = json.loads(reply.body)
    (image,), usage = body["data"], body.get("usage") or {}
    tokens = usage.get("input_tokens") or None, usage.get("output_tokens") or None
    return Answer({IMAGE: base64.b64decode(image["b64_json"])}, *tokens, body.get("stage_metrics", []))


def _video_answer(ask: Ask, reply: Reply) -> Answer:
    return Answer({VIDEO: reply.body}, stages=json.loads(reply.headers.get("X-Stage-Metrics", "[]")))


def _voice(ask: Ask) -> Json:
    return {} if ask.voice is None else {"voice": ask.voice}


def _line(text: str) -> bytes:
    return (text.removesuffix("\n") + "\n").encode()


def _encode(pcm: bytes, format: str) -> bytes:
    encoder = audio.AudioEncoder(cast(audio.Format, format), whole=True)
    return encoder.add(chunks.audio(np.frombuffer(pcm, "<i2") / 2**15, audio.OUTPUT_RATE)) + encoder.finish()


_CHAT = Task(
    path="chat/completions",
    takes=TEXT,
    gives=(TEXT,),
    settings={"system", "max_tokens", "temperature", "seed"},
    fields=_chat_fields,
    answer=_chat_answer,
    schema=protocol.ChatRequest,
)
_IMAGE = Task(
    path="images/generations",
    takes=TEXT,
    gives=(IMAGE,),
    settings={"size", "seed", "format"},
    fields=lambda ask: {"prompt": ask.text, "n": 1, "output_format": ask.format},
    answer=_image_answer,
    schema=images_protocol.ImageGenerationRequest,
    formats=get_args(encode.Format),
)

# With no --task, the first that the pipeline offers for the prompts is taken.
ALL = {
    "chat": _CHAT,
    "spoken-chat": _CHAT._replace(
        gives=(TEXT, SOUND), settings=_CHAT.settings | {"voice", "format"}, fields=_spoken_chat_fields
    ),
    "speech": Task(
        path="audio/speech",
        takes=TEXT,
        gives=(SOUND,),
        settings={"voice", "format", "speed", "language", "seed"},
        fields=_speech_fields,
        answer=_speech_answer,
        schema=speech.SpeechRequest,
    ),
    "transcription": Task(
        path="audio/transcriptions",
        takes=SOUND,
        gives=(TEXT,),
        settings={"language", "temperature"},
        fields=lambda _: {"response_format": "json"},
        answer=_transcription_answer,
        schema=transcriptions.TranscriptionRequest,
        form=True,
    ),
    "image": _IMAGE,
    "edit": _IMAGE._replace(
        path="images/edits",
        settings=_IMAGE.settings | {"reference"},
        schema=images_protocol.ImageEditRequest,
        form=True,
        files="image",
    ),
    "video": Task(
        # Unlike a job, this is aborted when the command is, and leaves nothing to delete.
        path="videos/sync",
        takes=TEXT,
        gives=(VIDEO,),
        settings={"size", "seconds", "seed", "reference"},
        fields=lambda ask: {"prompt": ask.text},
        answer=_video_answer,
        schema=videos_protocol.VideoGenerationRequest,
        formats=("mp4",),
        form=True,
        files="input_reference",
    ),
}
SETTINGS = {name for task in ALL.values() for name in task.settings}
