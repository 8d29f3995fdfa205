"""How long a video is, for a pipeline that counts frames and knows no rate of its own."""

from collections.abc import Collection
from typing import Any

from omnistage_runtime.engines.diffusion.settings import MAX_FRAMES, GenerationSettings, invalid_setting


def makes_video(takes: Collection[str]) -> bool:
    """Whether a workflow with these inputs makes a video."""
    return "num_frames" in takes


def frame_count(pipeline: Any, settings: GenerationSettings) -> int | None:
    """Those that are asked for, or the fewest that last for the seconds that are."""
    if settings.seconds and settings.fps:
        return _aligned(pipeline, max(1, round(settings.seconds * settings.fps)))
    return settings.num_frames


def check(pipeline: Any, settings: GenerationSettings) -> None:
    if not settings.fps:
        raise invalid_setting("fps", "This model names no frame rate; set default_sampling_params.fps.")
    asked, count = settings.num_frames, frame_count(pipeline, settings)
    if asked and asked != count:
        raise invalid_setting("num_frames", f"{settings.seconds:g} seconds are {count} frames, not {asked}.")
    if asked and asked != (nearest := _aligned(pipeline, asked)):
        raise invalid_setting(
            "num_frames", f"This model cannot make {asked} frames, but it can make {nearest}."
        )
    if (count or 0) > MAX_FRAMES:
        raise invalid_setting("seconds", f"A video may have at most {MAX_FRAMES:,} frames.")


def _aligned(pipeline: Any, count: int) -> int:
    """A video's autoencoder takes the first frame alone, and the rest in groups."""
    return count + (1 - count) % int(getattr(pipeline, "vae_scale_factor_temporal", 1))
