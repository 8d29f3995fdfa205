"""What a request may ask of a diffusion model. Whether one model can honour it is for its family to say."""

from typing import Self

from pydantic import BaseModel, Field, ValidationError

from omnistage_api import Json
from omnistage_runtime.errors import RequestError

MAX_SIDE = 4096
MAX_FRAMES = 4096
# These say the same in other terms, so a request's one displaces a default for the other.
_DISPLACES = {
    "seconds": ("num_frames",),
    "num_frames": ("seconds",),
    "width": ("aspect_ratio",),
    "aspect_ratio": ("width", "height"),
}


class GenerationSettings(BaseModel, extra="forbid", frozen=True, strict=True, allow_inf_nan=False):
    """What is None is left to the model."""

    prompt: str = ""
    negative_prompt: str | None = None
    n: int = Field(1, ge=1, le=10)
    seed: int = Field(0, ge=-(2**63), lt=2**64)
    width: int | None = Field(None, ge=1, le=MAX_SIDE)
    height: int | None = Field(None, ge=1, le=MAX_SIDE)
    num_inference_steps: int | None = Field(None, ge=1, le=200)
    guidance_scale: float | None = Field(None, ge=0, le=100)
    true_cfg_scale: float | None = Field(None, ge=0, le=100)
    strength: float | None = Field(None, gt=0, le=1)
    flow_shift: float | None = Field(None, gt=0, le=100)
    seconds: float | None = Field(None, gt=0, le=MAX_FRAMES)
    num_frames: int | None = Field(None, ge=1, le=MAX_FRAMES)
    fps: float | None = Field(None, gt=0, le=240)
    generate_sound: bool | None = None

    @classmethod
    def of(cls, *layers: Json) -> Self:
        """Each layer beats those before it."""
        given: Json = {}
        for layer in map(_flat, layers):
            displaced = {other for name in layer for other in _DISPLACES.get(name, ())}
            given = {name: value for name, value in given.items() if name not in displaced} | layer
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])[:100]
            if first["type"] == "extra_forbidden":
                raise unsupported_setting(name) from None
            raise invalid_setting(name, f"{name}: {first['msg']}.") from None


def _flat(layer: Json) -> Json:
    own = {name: value for name, value in layer.items() if name != "extra" and value is not None}
    extra = {name: value for name, value in (layer.get("extra") or {}).items() if value is not None}
    if clashes := [name for name in extra if own.get(name, extra[name]) != extra[name]]:
        raise invalid_setting(
            clashes[0], f"Send {clashes[0]} as a field of its own, and not in extra_params."
        )
    return extra | own


def invalid_setting(name: str, message: str) -> RequestError:
    return RequestError(message, param="size" if name in ("width", "height") else name)


def unsupported_setting(name: str) -> RequestError:
    return invalid_setting(name, f"This model cannot honour {name} in such a request; remove it.")
