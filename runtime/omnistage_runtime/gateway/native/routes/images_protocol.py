"""The request models of `/v1/images/generations` and `/v1/images/edits`.

They have OpenAI's fields and vLLM-Omni's.
"""

from pydantic import Field

from omnistage_api import Json
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.parsing import forms, no_effect
from omnistage_runtime.gateway.native.routes import diffusion_protocol
from omnistage_runtime.media import encode

# The gateway holds all of a response's images at once.
MAX_RESPONSE_PIXELS = 4 * diffusion_protocol.MAX_PIXELS


class ImageGenerationRequest(diffusion_protocol.DiffusionRequest):
    """A request to generate images."""

    no_effect_fields = no_effect.IMAGE
    gateway_fields = diffusion_protocol.DiffusionRequest.gateway_fields | {
        "output_format",
        "output_compression",
        "stream",
        "partial_images",
    }

    n: int = Field(1, ge=1, le=10)
    output_format: encode.Format = "png"
    output_compression: int = Field(100, ge=0, le=100)
    stream: bool = False
    # No partial images are sent. OpenAI's specification allows the final image to come before them.
    partial_images: int = Field(0, ge=0, le=3)
    bot_task: str | None = Field(None, max_length=100)
    use_system_prompt: str | None = Field(None, max_length=100)
    system_prompt: str | None = Field(None, max_length=diffusion_protocol.MAX_CHARACTERS)

    def params(self) -> Json:
        params = super().params()
        if self.n * diffusion_protocol.pixels(params) > MAX_RESPONSE_PIXELS:
            raise RequestError(f"The images may have {MAX_RESPONSE_PIXELS:,} pixels in all.", param="n")
        return params


class ImageEditRequest(ImageGenerationRequest):
    """A request to edit images."""

    no_effect_fields = no_effect.IMAGE_EDIT
    file_fields = {
        "image": ("image", "reference"),
        "images": ("image", "reference"),
        "url": ("image", "reference"),
        "reference_image": ("image", "reference"),
        "mask": ("image", "mask"),
        "mask_image": ("image", "mask"),
    }

    image: forms.Sources = []
    images: forms.Sources = []
    url: forms.Sources = []
    reference_image: forms.Source | None = None
    mask: forms.Source | None = None
    mask_image: forms.Source | None = None
    strength: float | None = Field(None, ge=0, le=1)
    sys_type: str | None = Field(None, max_length=100)

    def params(self) -> Json:
        if not (self.image or self.images or self.url):
            raise RequestError("The field 'image' is required.", param="image")
        if self.mask and self.mask_image:
            raise RequestError("Send 'mask' or 'mask_image', not both.", param="mask_image")
        return super().params()
