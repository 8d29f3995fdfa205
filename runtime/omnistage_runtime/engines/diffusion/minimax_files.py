"""The input files of MiniMax-H3, which are either keyframes (the first and the last frame) or references."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers.modular_pipelines.minimax_h3 import references
from PIL import Image

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.diffusion import minimax_settings
from omnistage_runtime.engines.diffusion.minimax_settings import Task
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import decode

_MAX_REFERENCES = {"image": 9, "video": 3, "audio": 3}
_MAX_TOTAL_REFERENCES = 12
# The text encoder reads two frames a second, in pairs.
_MIN_VIDEO_SECONDS = 1
_KEYFRAMES = ("first_frame", "last_frame")
_ACCEPTED_FILES = {
    "t2va": "no files",
    "fl2va": "one or two images, as keyframes",
    "ref2va": "references, such as an input_reference, and no keyframes",
}


def choose_task(input_files: Sequence[Chunk], requested: Task | None) -> Task:
    """Return the task for these files. Raise `RequestError` if the request has named a different task."""
    others = [file for file in input_files if file.meta["role"] not in _KEYFRAMES]
    if others and len(others) < len(input_files):
        raise _invalid_file(
            others[0], "This model takes references, or a first and a last frame, but not both."
        )
    # OpenAI's clients send the first frame as a single image in `input_reference`.
    sources = [(file.meta["param"], file.meta["kind"]) for file in input_files]
    is_openai_first_frame = sources == [("input_reference", "image")] and not requested
    task: Task
    if not input_files:
        task = "t2va"
    elif not others or requested == "fl2va" or is_openai_first_frame:
        task = "fl2va"
    else:
        task = "ref2va"
    if requested and requested != task:
        raise RequestError(f"The task {requested} takes {_ACCEPTED_FILES[requested]}.", param="task")
    if task == "fl2va":
        for count, file in enumerate(input_files, 1):
            if file.meta["kind"] != "image" or count > len(_KEYFRAMES):
                raise _invalid_file(file, f"The task fl2va takes {_ACCEPTED_FILES['fl2va']}.")
    return task


def keyframes(input_files: Sequence[Chunk]) -> dict[str, Chunk]:
    """Return the keyframes by role. Plain reference images count as the first and then the last frame."""
    pairs = zip(_KEYFRAMES, input_files, strict=False)
    return {role if file.meta["role"] == "reference" else file.meta["role"]: file for role, file in pairs}


def check(input_files: Sequence[Chunk]) -> None:
    """Raise `RequestError` if the files break the model's limits. Nothing is decoded."""
    kinds = [file.meta["kind"] for file in input_files]
    for count, (file, kind) in enumerate(zip(input_files, kinds, strict=True), 1):
        if kinds[:count].count(kind) > _MAX_REFERENCES[kind]:
            raise _invalid_file(file, f"This model takes at most {_MAX_REFERENCES[kind]} {kind} references.")
        if count > _MAX_TOTAL_REFERENCES:
            raise _invalid_file(file, f"This model takes at most {_MAX_TOTAL_REFERENCES} references in all.")
        if kind != "audio":
            minimax_settings.check_ratio(file.meta["width"], file.meta["height"], file.meta["param"])
        if kind == "video" and round(file.meta["seconds"], 2) < _MIN_VIDEO_SECONDS:
            raise _invalid_file(file, f"A reference video must last at least {_MIN_VIDEO_SECONDS} second.")
    if set(kinds) == {"audio"}:
        raise _invalid_file(input_files[0], "An audio reference needs an image or a video beside it.")


def decode_reference(pipeline: Any, file: Chunk, num_frames: int) -> Any:
    """Decode a file at the model's own size and rates, so that the blocks need not convert it."""
    rate = pipeline.audio_sampling_rate
    channels = pipeline.audio_channels
    if file.meta["kind"] == "image":
        return references.MiniMaxH3ImageReference(Image.fromarray(decode.image(file)))
    if file.meta["kind"] == "audio":
        return references.MiniMaxH3AudioReference(
            torch.from_numpy(decode.sound(file, rate, channels, num_frames / pipeline.fps))
        )
    size = minimax_settings.reference_canvas(pipeline, file.meta["width"], file.meta["height"])
    frames, fps, sound = decode.video(
        file, fps=pipeline.fps, size=size, max_frames=num_frames, sample_rate=rate, channels=channels
    )
    return references.MiniMaxH3VideoReference(frames, fps, None if sound is None else torch.from_numpy(sound))


def _invalid_file(file: Chunk, message: str) -> RequestError:
    return RequestError(message, param=file.meta["param"])
