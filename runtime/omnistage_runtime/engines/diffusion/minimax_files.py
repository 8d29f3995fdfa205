"""What a request's files are to MiniMax-H3: its first and last frames, or references to draw on."""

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

_MOST = {"image": 9, "video": 3, "audio": 3}
_MOST_IN_ALL = 12
# The text encoder reads two frames a second, in pairs.
_SHORTEST_VIDEO_SECONDS = 1
_KEYFRAMES = ("first_frame", "last_frame")
_TAKES = {
    "t2va": "no files",
    "fl2va": "one or two images, as keyframes",
    "ref2va": "references, such as an input_reference, and no keyframes",
}


def task(given: Sequence[Chunk], asked: Task | None) -> Task:
    """The one that these files make, which must be the one that is asked for, if any is."""
    others = [file for file in given if file.meta["role"] not in _KEYFRAMES]
    if others and len(others) < len(given):
        raise _refusal(others[0], "This model takes references, or a first and a last frame, but not both.")
    # To OpenAI's clients, that image is the first frame.
    lone = [(file.meta["param"], file.meta["kind"]) for file in given] == [("input_reference", "image")]
    framed = not others or asked == "fl2va" or (lone and not asked)
    found: Task = "t2va" if not given else "fl2va" if framed else "ref2va"
    if asked and asked != found:
        raise RequestError(f"The task {asked} takes {_TAKES[asked]}.", param="task")
    for count, file in enumerate(given if found == "fl2va" else (), 1):
        if file.meta["kind"] != "image" or count > len(_KEYFRAMES):
            raise _refusal(file, f"The task fl2va takes {_TAKES['fl2va']}.")
    return found


def keyframes(given: Sequence[Chunk]) -> dict[str, Chunk]:
    """By role. Images with none of their own are the first frame and then the last."""
    pairs = zip(_KEYFRAMES, given, strict=False)
    return {role if file.meta["role"] == "reference" else file.meta["role"]: file for role, file in pairs}


def check(given: Sequence[Chunk]) -> None:
    """From the probes alone."""
    kinds = [file.meta["kind"] for file in given]
    for count, (file, kind) in enumerate(zip(given, kinds, strict=True), 1):
        if kinds[:count].count(kind) > _MOST[kind]:
            raise _refusal(file, f"This model takes at most {_MOST[kind]} {kind} references.")
        if count > _MOST_IN_ALL:
            raise _refusal(file, f"This model takes at most {_MOST_IN_ALL} references in all.")
        if kind != "audio":
            minimax_settings.check_ratio(file.meta["width"], file.meta["height"], file.meta["param"])
        if kind == "video" and round(file.meta["seconds"], 2) < _SHORTEST_VIDEO_SECONDS:
            raise _refusal(file, f"A reference video must last at least {_SHORTEST_VIDEO_SECONDS} second.")
    if set(kinds) == {"audio"}:
        raise _refusal(given[0], "An audio reference needs an image or a video beside it.")


def reference(pipeline: Any, file: Chunk, num_frames: int) -> Any:
    """Video and sound are decoded at the model's own size and rates, so the blocks need convert nothing."""
    rate, channels = pipeline.audio_sampling_rate, pipeline.audio_channels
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


def _refusal(file: Chunk, message: str) -> RequestError:
    return RequestError(message, param=file.meta["param"])
