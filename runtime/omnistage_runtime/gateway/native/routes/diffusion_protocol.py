"""What image and video requests share: their fields, their limits, and the stages that get their files."""

import re
import secrets
from typing import ClassVar

from pydantic import Field

from omnistage_api import Json, wiring
from omnistage_api.contract import routes
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.parsing import forms
from omnistage_runtime.gateway.native.parsing.request_model import ModelName
from omnistage_runtime.gateway.native.served_pipeline import ServedPipeline

MAX_CHARACTERS = 32_000
MAX_SIDE = 8192
MAX_PIXELS = 4096 * 4096
MAX_STEPS = 1000

_SIZE = r"^(auto|[1-9][0-9]{0,8}x[1-9][0-9]{0,8})$"


class DiffusionRequest(forms.FormRequest):
    """The fields that image and video requests share."""

    gateway_fields: ClassVar[set[str]] = {"model", "size", "extra_params", "return_stage_metrics"}
    """The fields that the gateway handles itself. All others are passed to the stages unchanged."""

    model: ModelName | None = None
    prompt: str = Field(max_length=MAX_CHARACTERS)
    size: str = Field("auto", max_length=100, json_schema_extra={"pattern": _SIZE})
    width: int | None = Field(None, ge=1, le=MAX_SIDE)
    height: int | None = Field(None, ge=1, le=MAX_SIDE)
    negative_prompt: str | None = Field(None, max_length=MAX_CHARACTERS)
    seed: int = Field(default_factory=lambda: secrets.randbelow(2**31), ge=-(2**63), lt=2**63)
    num_inference_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    guidance_scale: float | None = Field(None, ge=0, le=100)
    guidance_scale_2: float | None = Field(None, ge=0, le=100)
    true_cfg_scale: float | None = Field(None, ge=0, le=100)
    flow_shift: float | None = Field(None, gt=0, le=100)
    extra_params: Json | None = None
    return_stage_metrics: bool = False

    def route(self, pipeline: ServedPipeline, stages: routes.Route, action: str) -> routes.Route:
        """Return `stages`. Raise if the request's `model` is not served here, or if `stages` is empty."""
        return pipeline.require(self.model or pipeline.name, stages, action)

    def params(self) -> Json:
        """Return the parameters that every stage gets. Raises RequestError if a limit is exceeded."""
        if not self.prompt.strip():
            raise RequestError("The prompt is empty.", param="prompt")
        passed = type(self).model_fields.keys() - self.gateway_fields - self.file_fields.keys()
        extra = {"extra": self.extra_params} if self.extra_params else {}
        return self.model_dump(include=passed, exclude_none=True) | self._dimensions() | extra

    def _dimensions(self) -> dict[str, int]:
        if not re.fullmatch(_SIZE, self.size):
            raise RequestError("The size must be WIDTHxHEIGHT, such as 1024x1024, or auto.", param="size")
        given = self.model_dump(include={"width", "height"}, exclude_none=True)
        sides: dict[str, int] = given
        if self.size != "auto":
            width, height = self.size.split("x")
            sides = {"width": int(width), "height": int(height)}
        if given.items() - sides.items():
            raise RequestError(f"The size {self.size} contradicts 'width' or 'height'.", param="size")
        if max(sides.values(), default=0) > MAX_SIDE or pixels(sides) > MAX_PIXELS:
            limits = f"{MAX_SIDE:,} pixels on a side and {MAX_PIXELS:,} in all"
            raise RequestError(f"The size is too large: it may have {limits}.", param="size")
        return sides


def pixels(params: Json) -> int:
    """Return the pixels in one image or frame. A side that the request does not set counts as 1."""
    return int(params.get("width", 1) * params.get("height", 1))


def file_stages(graph: wiring.Graph, route: routes.Route) -> list[int]:
    """Return the stages that get a request's files. A stage that only rewrites the prompt is skipped."""
    prompted = [stage_id for stage_id in route if graph.stages[stage_id].input_type == "prompt"]
    diffusion = [stage_id for stage_id in prompted if graph.stages[stage_id].execution_type == "diffusion"]
    return diffusion or prompted[:1]
