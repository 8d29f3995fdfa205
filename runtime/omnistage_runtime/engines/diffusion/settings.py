"""The generation settings of a request. A model's family decides which of them the model supports."""

from typing import Self

from pydantic import BaseModel, Field, ValidationError

from omnistage_api import Json
from omnistage_runtime.errors import RequestError

MAX_SIDE = 4096
MAX_FRAMES = 4096
# Each key is another way to set the same thing as its values. If a layer sets the key, those other settings
# are dropped from the earlier layers.
_REPLACES = {
    "seconds": ("num_frames",),
    "num_frames": ("seconds",),
    "width": ("aspect_ratio",),
    "aspect_ratio": ("width", "height"),
}


class GenerationSettings(BaseModel, extra="forbid", frozen=True, strict=True, allow_inf_nan=False):
    """The settings of one image or video request. Where one is None, the model's default applies."""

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
    def merge(cls, *layers: Json) -> Self:
        """Merge and validate layers of settings. A later layer overrides the earlier ones."""
        merged: Json = {}
        for layer in map(_flatten, layers):
            replaced = {other for name in layer for other in _REPLACES.get(name, ())}
            merged = {name: value for name, value in merged.items() if name not in replaced} | layer
        try:
            return cls.model_validate(merged)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])[:100]
            if first["type"] == "extra_forbidden":
                raise unsupported_setting(name) from None
            raise invalid_setting(name, f"{name}: {first['msg']}.") from None


def _flatten(layer: Json) -> Json:
    """Return the layer with the content of its `extra` at the top level, and without null values."""
    fields = {name: value for name, value in layer.items() if name != "extra" and value is not None}
    extra = {name: value for name, value in (layer.get("extra") or {}).items() if value is not None}
    if clashes := [name for name in extra if fields.get(name, extra[name]) != extra[name]]:
        raise invalid_setting(
            clashes[0], f"Send {clashes[0]} as a field of its own, and not in extra_params."
        )
    return extra | fields


def invalid_setting(name: str, message: str) -> RequestError:
    """Return a 400 error that names the API field behind a setting."""
    return RequestError(message, param="size" if name in ("width", "height") else name)


def unsupported_setting(name: str) -> RequestError:
    """Return the error for a setting that the model would ignore."""
    return invalid_setting(name, f"This model does not support {name} in such a request; remove it.")
