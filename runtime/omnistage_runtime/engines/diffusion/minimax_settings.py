"""The sizes and lengths that MiniMax-H3 can make. Its blocks would refuse others only after the encoder."""

from typing import Any, Literal, TypeAlias

from diffusers.modular_pipelines.minimax_h3 import modular_pipeline as h3
from pydantic import Field

from omnistage_runtime.engines.diffusion import settings as common
from omnistage_runtime.engines.diffusion.settings import refusal

Task: TypeAlias = Literal["t2va", "fl2va", "ref2va"]


class Settings(common.Settings, frozen=True):
    """The added names are vLLM-Omni's."""

    # diffusers counts the end of the schedule too, so 1 would run no step.
    num_inference_steps: int = Field(50, ge=2, le=200)
    task: Task | None = None
    aspect_ratio: Literal["21:9", "16:9", "4:3", "1:1", "3:4", "9:16", "auto", "adaptive"] = "auto"
    short_edge: int | None = None
    audio_flow_shift: float | None = Field(None, gt=0, le=100)


def shape(pipeline: Any, settings: Settings) -> dict[str, int]:
    """The blocks' `num_frames`, and their size unless it is theirs to choose."""
    found = {"num_frames": settings.num_frames or _frames(pipeline, settings.seconds or 0)}
    if settings.width is None and ":" in settings.aspect_ratio:
        found["width"], found["height"] = canvas(pipeline, *map(int, settings.aspect_ratio.split(":")))
    return found


def canvas(pipeline: Any, width: int, height: int) -> tuple[int, int]:
    """The model's own size for this aspect ratio."""
    rule = pipeline.canvas_multiple, pipeline.config.canvas_short_edge, pipeline.config.canvas_max_pixels
    height, width = h3.resolve_canvas_size(width, height, *rule)
    return width, height


def check_ratio(width: int, height: int, name: str) -> None:
    if not h3.MINIMAX_H3_MIN_ASPECT_RATIO <= width / height <= h3.MINIMAX_H3_MAX_ASPECT_RATIO:
        raise refusal(name, f"This model takes aspect ratios from 1:4 to 4:1, and not {width}x{height}.")


def check(pipeline: Any, settings: Settings) -> None:
    for name, fixed in (("fps", pipeline.fps), ("short_edge", pipeline.config.canvas_short_edge)):
        if getattr(settings, name) not in (None, fixed):
            raise refusal(name, f"This model's {name} is fixed at {fixed}.")
    _check_length(pipeline, settings)
    if settings.width or settings.height:
        _check_size(pipeline, settings)


def _check_size(pipeline: Any, settings: Settings) -> None:
    width, height, multiple = settings.width, settings.height, pipeline.canvas_multiple
    if not (width and height):
        raise refusal("width", "This model needs both a width and a height, or neither.")
    check_ratio(width, height, "width")
    own = canvas(pipeline, width, height)
    if width % multiple or height % multiple:
        raise refusal(
            "width", f"This model needs sides that are multiples of {multiple}, as in {own[0]}x{own[1]}."
        )
    if ":" in settings.aspect_ratio and own != canvas(pipeline, *map(int, settings.aspect_ratio.split(":"))):
        raise refusal("aspect_ratio", f"The size {width}x{height} is not {settings.aspect_ratio}.")


def _check_length(pipeline: Any, settings: Settings) -> None:
    seconds, count, counts = settings.seconds, settings.num_frames, _frame_counts(pipeline)
    if seconds and not pipeline.min_duration <= seconds <= pipeline.max_duration:
        raise refusal(
            "seconds", f"This model makes {pipeline.min_duration:g} to {pipeline.max_duration:g} seconds."
        )
    if count and count not in counts:
        raise refusal("num_frames", f"This model makes {counts[0]}, {counts[1]}, ... or {counts[-1]} frames.")
    if count and seconds and count != _frames(pipeline, seconds):
        raise refusal(
            "num_frames", f"{seconds:g} seconds are {_frames(pipeline, seconds)} frames, not {count}."
        )


def _frames(pipeline: Any, seconds: float) -> int:
    """The fewest that last so long, or else the most that there can be."""
    counts = _frame_counts(pipeline)
    return next((count for count in counts if count >= round(seconds * pipeline.fps)), counts[-1])


def _frame_counts(pipeline: Any) -> range:
    fewest, most = (int(seconds * pipeline.fps) for seconds in (pipeline.min_duration, pipeline.max_duration))
    step = pipeline.vae_frames_per_chunk
    return range(h3.align_num_frames(fewest, step, pipeline.vae_latents_per_chunk), most + 1, step)
