"""The video sizes and lengths that MiniMax-H3 can make.

They are checked here, because the model's blocks would reject a request only after the encoder has run.
"""

from typing import Any, Literal, TypeAlias

from diffusers.modular_pipelines.minimax_h3 import modular_pipeline as h3
from pydantic import Field

from omnistage_runtime.engines.diffusion import settings as common
from omnistage_runtime.engines.diffusion.settings import invalid_setting

Task: TypeAlias = Literal["t2va", "fl2va", "ref2va"]


class MiniMaxSettings(common.GenerationSettings, frozen=True):
    """The generation settings of MiniMax-H3. The added fields have vLLM-Omni's names."""

    # diffusers counts the end of the schedule too, so 1 would run no step.
    num_inference_steps: int = Field(50, ge=2, le=200)
    task: Task | None = None
    aspect_ratio: Literal["21:9", "16:9", "4:3", "1:1", "3:4", "9:16", "auto", "adaptive"] = "auto"
    short_edge: int | None = None
    audio_flow_shift: float | None = Field(None, gt=0, le=100)


def shape(pipeline: Any, settings: MiniMaxSettings) -> dict[str, int]:
    """Return the blocks' `num_frames`, and their `width` and `height` if an aspect ratio sets those."""
    inputs = {"num_frames": settings.num_frames or _frames(pipeline, settings.seconds or 0)}
    if settings.width is None and ":" in settings.aspect_ratio:
        inputs["width"], inputs["height"] = canvas(pipeline, *map(int, settings.aspect_ratio.split(":")))
    return inputs


def canvas(pipeline: Any, width: int, height: int) -> tuple[int, int]:
    """Return the model's default width and height for this aspect ratio."""
    rule = pipeline.canvas_multiple, pipeline.config.canvas_short_edge, pipeline.config.canvas_max_pixels
    height, width = h3.resolve_canvas_size(width, height, *rule)
    return width, height


def reference_canvas(pipeline: Any, width: int, height: int) -> tuple[int, int]:
    """Return a size for a reference video that the blocks do not resize again.

    Rounding changes the aspect ratio slightly, so `canvas` is applied until its result is stable.
    """
    for _ in range(4):  # It converges within this many steps.
        width, height = canvas(pipeline, width, height)
    return width, height


def check_ratio(width: int, height: int, name: str) -> None:
    if not h3.MINIMAX_H3_MIN_ASPECT_RATIO <= width / height <= h3.MINIMAX_H3_MAX_ASPECT_RATIO:
        raise invalid_setting(
            name, f"This model takes aspect ratios from 1:4 to 4:1, and not {width}x{height}."
        )


def check(pipeline: Any, settings: MiniMaxSettings, max_pixels: int) -> None:
    """Raise `RequestError` for a frame rate or a size that the model cannot make."""
    for name, fixed in (("fps", pipeline.fps), ("short_edge", pipeline.config.canvas_short_edge)):
        if getattr(settings, name) not in (None, fixed):
            raise invalid_setting(name, f"This model's {name} is fixed at {fixed}.")
    if settings.width and settings.height:
        _check_size(pipeline, settings, settings.width, settings.height, max_pixels)


def _check_size(pipeline: Any, settings: MiniMaxSettings, width: int, height: int, max_pixels: int) -> None:
    check_ratio(width, height, "width")
    default_size = canvas(pipeline, width, height)
    multiple = pipeline.canvas_multiple
    if width % multiple or height % multiple or width * height > max_pixels:
        rule = f"at most {max_pixels:,} pixels, and sides that are multiples of {multiple}"
        raise invalid_setting("width", f"This model needs {rule}, as in {default_size[0]}x{default_size[1]}.")
    if ":" in settings.aspect_ratio and default_size != canvas(
        pipeline, *map(int, settings.aspect_ratio.split(":"))
    ):
        raise invalid_setting("aspect_ratio", f"The size {width}x{height} is not {settings.aspect_ratio}.")


def check_length(pipeline: Any, settings: MiniMaxSettings) -> None:
    """Raise `RequestError` for a length that the model cannot make."""
    seconds = settings.seconds
    count = settings.num_frames
    counts = _frame_counts(pipeline)
    min_seconds = pipeline.min_duration
    max_seconds = counts[-1] / pipeline.fps
    if seconds and not min_seconds <= seconds <= max_seconds:
        raise invalid_setting("seconds", f"This model makes {min_seconds:g} to {max_seconds:g} seconds.")
    if count and count not in counts:
        raise invalid_setting(
            "num_frames", f"This model makes {counts[0]}, {counts[1]}, ... or {counts[-1]} frames."
        )
    if count and seconds and count != _frames(pipeline, seconds):
        raise invalid_setting(
            "num_frames", f"{seconds:g} seconds are {_frames(pipeline, seconds)} frames, not {count}."
        )


def _frames(pipeline: Any, seconds: float) -> int:
    """Return the smallest valid number of frames that covers these seconds."""
    return next(count for count in _frame_counts(pipeline) if count >= round(seconds * pipeline.fps))


def _frame_counts(pipeline: Any) -> range:
    """Return every number of frames that the model can make."""
    fewest = int(pipeline.min_duration * pipeline.fps)
    most = int(pipeline.max_duration * pipeline.fps)
    step = pipeline.vae_frames_per_chunk
    return range(h3.align_num_frames(fewest, step, pipeline.vae_latents_per_chunk), most + 1, step)
