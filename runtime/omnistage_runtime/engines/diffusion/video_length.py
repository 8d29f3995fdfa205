"""The length of a video, for a pipeline that counts frames and has no frame rate of its own."""

from collections.abc import Collection
from typing import Any

from omnistage_runtime.engines.diffusion.settings import MAX_FRAMES, GenerationSettings, invalid_setting


def makes_video(input_names: Collection[str]) -> bool:
    """Return whether a workflow with these inputs makes a video."""
    return "num_frames" in input_names


def frame_count(pipeline: Any, settings: GenerationSettings) -> int | None:
    """Return the requested `num_frames`, or the fewest frames that cover the requested `seconds`."""
    if settings.seconds and settings.fps:
        return _aligned(pipeline, max(1, round(settings.seconds * settings.fps)))
    return settings.num_frames


def check(pipeline: Any, settings: GenerationSettings) -> None:
    """Raise `RequestError` if the length is inconsistent, or if the model cannot make it."""
    if not settings.fps:
        raise invalid_setting("fps", "This model names no frame rate; set default_sampling_params.fps.")
    requested = settings.num_frames
    count = frame_count(pipeline, settings)
    if requested and requested != count:
        raise invalid_setting(
            "num_frames", f"{settings.seconds:g} seconds are {count} frames, not {requested}."
        )
    if requested and requested != (nearest := _aligned(pipeline, requested)):
        raise invalid_setting(
            "num_frames", f"This model cannot make {requested} frames, but it can make {nearest}."
        )
    if (count or 0) > MAX_FRAMES:
        raise invalid_setting("seconds", f"A video may have at most {MAX_FRAMES:,} frames.")


def _aligned(pipeline: Any, count: int) -> int:
    """Round a count up. A video VAE encodes the first frame alone, and the rest in groups."""
    return count + (1 - count) % int(getattr(pipeline, "vae_scale_factor_temporal", 1))
