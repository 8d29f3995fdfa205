"""The tasks, such as chat or speech: the request to either runtime, and how its response becomes files."""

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

TEXT = "text"
AUDIO = "audio"
IMAGE = "image"
VIDEO = "video"


class TaskInputs(NamedTuple):
    """A prompt, and the settings that each task puts into a request in its own way."""

    text: str
    is_native: bool
    """Whether the pipeline uses the native runtime. vLLM-Omni names some fields differently."""
    format: str
    voice: str | None = None
    system: str | None = None


class RawResponse(NamedTuple):
    """An HTTP response that has been read to its end."""

    headers: Mapping[str, str]
    body: bytes


class TaskResult(NamedTuple):
    """The content of a successful response."""

    outputs: dict[str, bytes]
    """The content of the output file for each modality."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    stage_metrics: Sequence[Json] = ()
    is_truncated: bool = False
    """Whether the response ended at its token limit."""


class BadResponseError(Exception):
    """One request got no usable response. The other requests go on."""


class TaskDefinition(NamedTuple):
    """One value of `--task`: its API route, how its request is built, and how its response is read."""

    path: str
    input_modality: str
    output_modalities: tuple[str, ...]
    flag_settings: set[str]
    """The settings that apply to this task, out of those that have their own flag."""
    request_fields: Callable[[TaskInputs], Json]
    parse_response: Callable[[TaskInputs, RawResponse], TaskResult]
    schema: type[BaseModel]
    """The model that the native gateway validates the request with."""
    formats: Sequence[str] = tuple(dict.fromkeys(("wav", *audio.FORMATS)))
    """The formats of the output file. The first is the default."""
    is_form: bool = False
    """Whether the request is a form, and not JSON."""
    upload_field: str = "file"
    """The form field for a prompt's files."""


def _chat_fields(inputs: TaskInputs) -> Json:
    system = [{"role": "system", "content": inputs.system}] if inputs.system else []
    return {"messages": [*system, {"role": "user", "content": inputs.text}], "modalities": ["text"]}


def _spoken_chat_fields(inputs: TaskInputs) -> Json:
    fields = _chat_fields(inputs)
    fields["modalities"] = ["text", "audio"]
    fields["audio"] = {"format": "pcm16" if inputs.format == "pcm" else inputs.format}
    if inputs.is_native:
        fields["audio"] |= _voice_field(inputs)
    else:
        fields |= _voice_field(inputs)
    return fields


def _parse_chat(inputs: TaskInputs, response: RawResponse) -> TaskResult:
    body = json.loads(response.body)
    choice = body["choices"][0]
    usage = body.get("usage") or {}
    outputs = {TEXT: _text_file(choice["message"]["content"] or "")}
    if speech_output := choice["message"].get("audio"):
        outputs[AUDIO] = base64.b64decode(speech_output["data"])
    return TaskResult(
        outputs,
        input_tokens=usage.get("prompt_tokens"),
        output_tokens=usage.get("completion_tokens"),
        stage_metrics=body.get("stage_metrics", []),
        is_truncated=choice["finish_reason"] == "length",
    )


def _speech_fields(inputs: TaskInputs) -> Json:
    fields: Json = {"input": inputs.text}
    if inputs.is_native:
        # The native runtime streams, so a file's header would lack the length. So this command asks for raw
        # samples, and encodes the file itself.
        fields |= {"response_format": "pcm", "stream_format": "sse"}
    else:
        fields |= {"response_format": inputs.format}
    return fields | _voice_field(inputs)


def _parse_speech(inputs: TaskInputs, response: RawResponse) -> TaskResult:
    if not inputs.is_native:
        return TaskResult(
            {AUDIO: response.body},
            input_tokens=_int_header(response, "X-VLLM-OMNI-INPUT-TOKENS"),
            output_tokens=_int_header(response, "X-VLLM-OMNI-OUTPUT-TOKENS"),
        )
    data_lines = [line for line in response.body.splitlines() if line.startswith(b"data:")]
    *deltas, last = (json.loads(line.removeprefix(b"data:")) for line in data_lines)
    if last.get("type") != "speech.audio.done":
        raise BadResponseError(last["error"]["message"] if "error" in last else "The response ended early.")
    pcm = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    return TaskResult(
        {AUDIO: _audio_file(pcm, inputs.format)},
        input_tokens=last["usage"]["input_tokens"] or None,
        output_tokens=last["usage"]["output_tokens"] or None,
        stage_metrics=last["stage_metrics"],
    )


def _parse_transcription(inputs: TaskInputs, response: RawResponse) -> TaskResult:
    body = json.loads(response.body)
    return TaskResult({TEXT: _text_file(body["text"])}, stage_metrics=body.get("stage_metrics", []))


def _parse_image(inputs: TaskInputs, response: RawResponse) -> TaskResult:
    body = json.loads(response.body)
    (image,) = body["data"]
    usage = body.get("usage") or {}
    return TaskResult(
        {IMAGE: base64.b64decode(image["b64_json"])},
        input_tokens=usage.get("input_tokens") or None,
        output_tokens=usage.get("output_tokens") or None,
        stage_metrics=body.get("stage_metrics", []),
    )


def _parse_video(inputs: TaskInputs, response: RawResponse) -> TaskResult:
    stage_metrics = json.loads(response.headers.get("X-Stage-Metrics", "[]"))
    return TaskResult({VIDEO: response.body}, stage_metrics=stage_metrics)


def _voice_field(inputs: TaskInputs) -> Json:
    return {} if inputs.voice is None else {"voice": inputs.voice}


def _int_header(response: RawResponse, name: str) -> int | None:
    value = response.headers.get(name)
    return None if value is None else int(value)


def _text_file(text: str) -> bytes:
    return (text.removesuffix("\n") + "\n").encode()


def _audio_file(pcm: bytes, format: str) -> bytes:
    samples = np.frombuffer(pcm, "<i2") / 2**15
    encoder = audio.AudioEncoder(cast(audio.Format, format), whole=True)
    return encoder.add(chunks.audio(samples, audio.OUTPUT_RATE)) + encoder.finish()


_CHAT = TaskDefinition(
    path="chat/completions",
    input_modality=TEXT,
    output_modalities=(TEXT,),
    flag_settings={"system", "max_tokens", "temperature", "seed"},
    request_fields=_chat_fields,
    parse_response=_parse_chat,
    schema=protocol.ChatRequest,
)
_IMAGE = TaskDefinition(
    path="images/generations",
    input_modality=TEXT,
    output_modalities=(IMAGE,),
    flag_settings={"size", "seed", "format"},
    request_fields=lambda inputs: {"prompt": inputs.text, "n": 1, "output_format": inputs.format},
    parse_response=_parse_image,
    schema=images_protocol.ImageGenerationRequest,
    formats=get_args(encode.Format),
)

# With no --task, the first of these tasks that the pipeline offers for the prompts is used.
ALL = {
    "chat": _CHAT,
    "spoken-chat": _CHAT._replace(
        output_modalities=(TEXT, AUDIO),
        flag_settings=_CHAT.flag_settings | {"voice", "format"},
        request_fields=_spoken_chat_fields,
    ),
    "speech": TaskDefinition(
        path="audio/speech",
        input_modality=TEXT,
        output_modalities=(AUDIO,),
        flag_settings={"voice", "format", "speed", "language", "seed"},
        request_fields=_speech_fields,
        parse_response=_parse_speech,
        schema=speech.SpeechRequest,
    ),
    "transcription": TaskDefinition(
        path="audio/transcriptions",
        input_modality=AUDIO,
        output_modalities=(TEXT,),
        flag_settings={"language", "temperature"},
        request_fields=lambda _: {"response_format": "json"},
        parse_response=_parse_transcription,
        schema=transcriptions.TranscriptionRequest,
        is_form=True,
    ),
    "image": _IMAGE,
    "edit": _IMAGE._replace(
        path="images/edits",
        flag_settings=_IMAGE.flag_settings | {"reference"},
        schema=images_protocol.ImageEditRequest,
        is_form=True,
        upload_field="image",
    ),
    "video": TaskDefinition(
        # Unlike a video job, this request is aborted with the command, and leaves nothing to delete.
        path="videos/sync",
        input_modality=TEXT,
        output_modalities=(VIDEO,),
        flag_settings={"size", "seconds", "seed", "reference"},
        request_fields=lambda inputs: {"prompt": inputs.text},
        parse_response=_parse_video,
        schema=videos_protocol.VideoGenerationRequest,
        formats=("mp4",),
        is_form=True,
        upload_field="input_reference",
    ),
}
FLAG_SETTINGS = {name for task in ALL.values() for name in task.flag_settings}
