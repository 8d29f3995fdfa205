"""The request models of `/v1/videos`, with OpenAI's fields and vLLM-Omni's."""

from typing import Literal

from pydantic import Field

from omnistage_api import Json
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native import video_routing
from omnistage_runtime.gateway.native.parsing import forms, no_effect
from omnistage_runtime.gateway.native.parsing.request_model import RequestModel
from omnistage_runtime.gateway.native.routes import diffusion_protocol

MAX_SECONDS = 120
MAX_FPS = 120
MAX_FRAMES = 4096
MAX_VIDEO_PIXELS = 2**32


class VideoGenerationRequest(diffusion_protocol.DiffusionRequest):
    """A request to generate a video."""

    no_effect_fields = no_effect.VIDEO
    file_fields = {
        "input_reference": (None, "reference"),
        "input_references": (None, "reference"),
        "image_reference": ("image", "reference"),
        "video_reference": ("video", "reference"),
        "audio_reference": ("audio", "reference"),
        "first_frame": ("image", "first_frame"),
        "last_frame": ("image", "last_frame"),
    }

    seconds: float | None = Field(None, gt=0, le=MAX_SECONDS)
    num_frames: int | None = Field(None, ge=1, le=MAX_FRAMES)
    fps: float | None = Field(None, ge=1, le=MAX_FPS)
    generate_sound: bool | None = None
    sound_duration: float | None = Field(None, gt=0, le=MAX_SECONDS)
    boundary_ratio: float | None = Field(None, ge=0, le=1)
    aspect_ratio: str | None = Field(None, max_length=100)
    short_edge: int | None = Field(None, ge=1, le=diffusion_protocol.MAX_SIDE)
    start_time_seconds: float | None = Field(None, ge=0)
    quality: str | None = Field(None, max_length=100)
    input_reference: forms.Source | None = None
    input_references: forms.Sources = []
    image_reference: forms.Sources = []
    video_reference: forms.Sources = []
    audio_reference: forms.Sources = []
    first_frame: forms.Source | None = None
    last_frame: forms.Source | None = None

    def params(self) -> Json:
        params = super().params()
        frames = self.num_frames or (self.seconds or 1) * (self.fps or 1)
        if frames > MAX_FRAMES or frames * diffusion_protocol.pixels(params) > MAX_VIDEO_PIXELS:
            limits = f"{MAX_FRAMES:,} frames, and {MAX_VIDEO_PIXELS:,} pixels in all"
            param = "num_frames" if self.num_frames else "seconds"
            raise RequestError(f"The video is too long: it may have {limits}.", param=param)
        return params


class VideoListQuery(RequestModel):
    """The query that selects a page of the list of videos."""

    after: str | None = Field(None, pattern=video_routing.ID_PATTERN)
    limit: int = Field(20, ge=0, le=100)
    order: Literal["asc", "desc"] = "desc"
