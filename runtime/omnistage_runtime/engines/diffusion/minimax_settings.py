"""The sizes and lengths that MiniMax-H3 can make. Its blocks would refuse others only after the encoder."""

from typing import Any, Literal, TypeAlias

from diffusers.modular_pipelines.minimax_h3 import modular_pipeline as h3
from pydantic import Field

from omnistage_runtime.engines.diffusion import settings as common
from omnistage_runtime.engines.diffusion.settings import invalid_setting

Task: TypeAlias = Literal["t2va", "fl2va", "ref2va"]


class MiniMaxSettings(common.GenerationSettings, frozen=True):
    """The added names are vLLM-Omni's."""

    # diffusers counts the end of the schedule too, so 1 would run no step.
    num_inference_steps: int = Field(50, ge=2, le=200)
    task: Task | None = None
    aspect_ratio: Literal["21:9", "16:9", "4:3", "1:1", "3:4", "9:16", "auto", "adaptive"] = "auto"
    short_edge: int | None = None
    audio_flow_shift: float | None = Field(None, gt=0, le=100)


def shape(pipeline: Any, settings: MiniMaxSettings) -> dict[str, int]:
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


def reference_canvas(pipeline: Any, width: int, height: int) -> tuple[int, int]:
    """One that the blocks leave as it is. Rounding shifts the ratio, so they would scale some again."""
    for _ in range(4):  # By then it has settled.
        width, height = canvas(pipeline, width, height)
    return width, height


def check_ratio(width: int, height: int, name: str) -> None:
    if not h3.MINIMAX_H3_MIN_ASPECT_RATIO <= width / height <= h3.MINIMAX_H3_MAX_ASPECT_RATIO:
        raise invalid_setting(
            name, f"This model takes aspect ratios from 1:4 to 4:1, and not {width}x{height}."
        )


def check(pipeline: Any, settings: MiniMaxSettings, max_pixels: int) -> None:
    for name, fixed in (("fps", pipeline.fps), ("short_edge", pipeline.config.canvas_short_edge)):
        if getattr(settings, name) not in (None, fixed):
            raise invalid_setting(name, f"This model's {name} is fixed at {fixed}.")
    if settings.width and settings.height:
        _check_size(pipeline, settings, settings.width, settings.height, max_pixels)


def _check_size(pipeline: Any, settings: MiniMaxSettings, width: int, height: int, max_pixels: int) -> None:
    check_ratio(width, height, "width")
    own, multiple = canvas(pipeline, width, height), pipeline.canvas_multiple
    if width % multiple or height % multiple or width * height > max_pixels:
        rule = f"at most {max_pixels:,} pixels, and sides that are multiples of {multiple}"
        raise invalid_setting("width", f"This model needs {rule}, as in {own[0]}x{own[1]}.")
    if ":" in settings.aspect_ratio and own != canvas(pipeline, *map(int, settings.aspect_ratio.split(":"))):
        raise invalid_setting("aspect_ratio", f"The size {width}x{height} is not {settings.aspect_ratio}.")


def check_length(pipeline: Any, settings: MiniMaxSettings) -> None:
    seconds, count, counts = settings.seconds, settings.num_frames, _frame_counts(pipeline)
    shortest, longest = pipeline.min_duration, counts[-1] / pipeline.fps
    if seconds and not shortest <= seconds <= longest:
        raise invalid_setting("seconds", f"This model makes {shortest:g} to {longest:g} seconds.")
    if count and count not in counts:
        raise invalid_setting(
            "num_frames", f"This model makes {counts[0]}, {counts[1]}, ... or {counts[-1]} frames."
        )
    if count and seconds and count != _frames(pipeline, seconds):
        raise invalid_setting(
            "num_frames", f"{seconds:g} seconds are {_frames(pipeline, seconds)} frames, not {count}."
        )


def _frames(pipeline: Any, seconds: float) -> int:
    """The fewest that last so long."""
    return next(count for count in _frame_counts(pipeline) if count >= round(seconds * pipeline.fps))


def _frame_counts(pipeline: Any) -> range:
    fewest, most = (int(seconds * pipeline.fps) for seconds in (pipeline.min_duration, pipeline.max_duration))
    step = pipeline.vae_frames_per_chunk
    return range(h3.align_num_frames(fewest, step, pipeline.vae_latents_per_chunk), most + 1, step)
