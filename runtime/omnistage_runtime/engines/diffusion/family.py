"""The base class of model families, which maps a request to a pipeline's inputs, and its outputs to chunks.

A pipeline's blocks do not declare this mapping, so each family of models supplies it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from omnistage_api import Json
from omnistage_api.v1alpha1.topology import Part
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.diffusion import outputs, video_length
from omnistage_runtime.engines.diffusion.settings import (
    MAX_SIDE,
    GenerationSettings,
    invalid_setting,
    unsupported_setting,
)
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import decode, encode, files

State: TypeAlias = dict[str, Any]
"""One sample's values, by the names that the pipeline's blocks give their inputs and outputs."""

WARMUP_SIDE = 128
_INPUT_BY_ROLE = {"reference": "image", "first_frame": "image", "mask": "mask_image"}
_SCALES = ("guidance_scale", "true_cfg_scale")
# A model that does not have one of these settings behaves as if it had the value below. So a request may send
# that value.
_NEUTRAL_VALUES = {"guidance_scale": 1, "true_cfg_scale": 1, "negative_prompt": "", "generate_sound": False}


class Family:
    """The adapter between requests and one family of models.

    This base class suits any pipeline that follows diffusers' conventions. `families` lists the subclasses.
    """

    settings: type[GenerationSettings] = GenerationSettings
    media_inputs = frozenset(_INPUT_BY_ROLE.values())
    """The inputs that files can fill. A workflow that is triggered by any other is not offered."""
    max_images = 1
    shrinks_images = False
    """Whether the blocks scale a large input image down.

    If they do not, the input image sets the output size, unless the request sets one.
    """
    batched_arguments: tuple[str, ...] = ()
    """The transformer's arguments that have a row for each sample, latents first. Empty disables batching."""
    config_only_components: Mapping[Part, Collection[str]] = {}
    """For each part, the models whose config its blocks read, but whose weights they do not need."""
    state_dataclasses: tuple[type, ...] = ()
    """The dataclasses that may be in the state between two parts."""
    cpu_state_keys: Collection[str] = ()
    """The keys in a sample's state whose tensors the blocks expect on the CPU."""
    output_type = "np"

    def __init__(self, pipeline: Any, max_pixels: int) -> None:
        self.pipeline = pipeline
        self.max_pixels = max_pixels

    def triggers(self, input_files: Sequence[Chunk], settings: GenerationSettings) -> frozenset[str]:
        """Return the media inputs that these files fill, which choose the workflow."""
        for file in input_files:
            if file.meta["kind"] != "image" or file.meta["role"] not in _INPUT_BY_ROLE:
                what = f"{file.meta['kind']} as a {file.meta['role'].replace('_', ' ')}"
                raise RequestError(f"This model takes no {what}.", param=file.meta["param"])
        return frozenset(_INPUT_BY_ROLE[file.meta["role"]] for file in input_files)

    def inputs(self, settings: GenerationSettings) -> State:
        """Return the settings that the blocks read. The engine or `configure` applies the others."""
        excluded = {"n", "seed", "fps", "seconds"}
        if self._guider():
            excluded.update(_SCALES)
        if self._shift_key():
            excluded.add("flow_shift")
        inputs = settings.model_dump(exclude=excluded, exclude_none=True)
        if num_frames := video_length.frame_count(self.pipeline, settings):
            inputs["num_frames"] = num_frames
        return inputs

    def check(
        self, settings: GenerationSettings, input_files: Sequence[Chunk], input_names: Collection[str]
    ) -> None:
        """Reject settings that the blocks would ignore or round. It must not block."""
        if not video_length.makes_video(input_names):
            if video_settings := settings.model_fields_set & {"fps", "seconds"}:
                raise unsupported_setting(min(video_settings))
        elif settings.n > 1:
            raise invalid_setting("n", "A request makes one video.")
        else:
            self.check_length(settings)
        for name, value in self.inputs(settings).items():
            if name not in input_names and value != _NEUTRAL_VALUES.get(name):
                raise unsupported_setting(name)
        self._check_size(settings)
        self._check_images(settings, _images(input_files))
        self._check_guidance(settings)

    def check_length(self, settings: GenerationSettings) -> None:
        """Reject a video length that the model cannot make."""
        video_length.check(self.pipeline, settings)

    def check_prompt(self, settings: GenerationSettings) -> None:
        """Reject a prompt that would be truncated. It may use the tokenizer, and may block."""

    def decode(self, input_files: Sequence[Chunk], settings: GenerationSettings) -> State:
        """Decode the files into the blocks' inputs. It blocks."""
        state: State = {}
        if images := [Image.fromarray(decode.image(file)) for file in _images(input_files)]:
            state["image"] = images if self.max_images > 1 else images[0]
        for file in input_files:
            if file.meta["role"] == "mask":
                state["mask_image"] = _mask(file)
        return state

    def is_guided(self, scale: float) -> bool:
        """Return whether this guidance scale turns classifier-free guidance on."""
        return scale > 1

    def configure(self, sample_pipeline: Any, settings: GenerationSettings) -> None:
        """Apply the guidance scale and the flow shift to one sample's copy of the pipeline."""
        scale = _guidance_scale(settings)
        if self._guider() and scale is not None:
            if self.is_guided(scale):
                sample_pipeline.guider.guidance_scale = scale
                sample_pipeline.guider.enable()
            else:
                # Some denoising loops enable the guider again. A scale of 1 keeps guidance off even then.
                sample_pipeline.guider.guidance_scale = 1
                sample_pipeline.guider.disable()
        if settings.flow_shift and (key := self._shift_key()):
            config = dict(sample_pipeline.scheduler.config)
            vars(sample_pipeline)["scheduler"] = sample_pipeline.scheduler.from_config(
                config, **{key: settings.flow_shift}
            )

    def prune_state(self, state: State) -> State:
        """Return the state for the next stage, without values that later blocks declare but never read."""
        return state

    def results(self, settings: GenerationSettings, state: State) -> Iterator[Chunk]:
        """Yield one sample's image or video. It blocks."""
        if "videos" in state:
            yield from outputs.video_chunks(
                outputs.to_pixels(state["videos"][0], settings), settings.fps or 0
            )
        else:
            yield Chunk(tensors={"image": outputs.to_pixels(state["images"][:1], settings)[0]})

    def warmup_request(self, triggers: Collection[str]) -> tuple[Json, list[Chunk]]:
        """Return the parameters and the files of a small request for the workflow with these triggers."""
        white = encode.image(np.full((WARMUP_SIDE, WARMUP_SIDE, 3), 255, np.uint8), "png")
        roles = [role for role in ("reference", "mask") if _INPUT_BY_ROLE[role] in triggers]
        params: Json = {"prompt": "A cat.", "width": WARMUP_SIDE, "height": WARMUP_SIDE}
        # The stage's defaults may have a lower strength, which could leave no denoising step to run.
        params |= {"n": 1, "num_inference_steps": 2, "strength": 1}
        return params, [files.attach(white, "image", "", role) for role in roles]

    def warmup_state(
        self, part: Part, triggers: Collection[str], settings: GenerationSettings
    ) -> State | None:
        """Return a dummy input state for this part's warm-up request, or None to skip the warm-up."""
        return None

    def _check_size(self, settings: GenerationSettings) -> None:
        processor = getattr(self.pipeline, "image_processor", getattr(self.pipeline, "video_processor", None))
        multiple = processor.config.get("vae_scale_factor", 1) if processor else 1
        for name, side in (("width", settings.width), ("height", settings.height)):
            if side and side % multiple:
                raise invalid_setting(
                    name, f"This model needs a {name} that is a multiple of {multiple}, not {side}."
                )
        # If only one side is set, the model chooses the other, and the size could then exceed the limit.
        if bool(settings.width) != bool(settings.height):
            raise invalid_setting("width", "This model needs both a width and a height, or neither.")
        if (settings.width or 1) * (settings.height or 1) > self.max_pixels:
            raise invalid_setting("width", f"The size is over this model's {self.max_pixels:,} pixels.")

    def _check_images(self, settings: GenerationSettings, images: Sequence[Chunk]) -> None:
        if len(images) > self.max_images:
            message = f"This model takes at most {self.max_images} of the {len(images)} images."
            raise RequestError(message, param=images[0].meta["param"])
        if self.shrinks_images:
            return
        for image in images:
            width = settings.width or image.meta["width"]
            height = settings.height or image.meta["height"]
            if width * height > self.max_pixels or max(width, height) > MAX_SIDE:
                message = f"The result would be as large as the image, {width}x{height}; make either smaller."
                raise RequestError(message, param=image.meta["param"])

    def _check_guidance(self, settings: GenerationSettings) -> None:
        guider = self._guider()
        scale = _guidance_scale(settings)
        if guider and settings.guidance_scale not in (None, scale):
            raise invalid_setting("true_cfg_scale", "This model has one scale; set only guidance_scale.")
        is_guided_by_default = not guider or guider.num_conditions > 1
        guided = is_guided_by_default if scale is None else self.is_guided(scale)
        if settings.negative_prompt and not guided:
            raise invalid_setting("negative_prompt", "negative_prompt needs guidance; raise guidance_scale.")

    def _guider(self) -> Any:
        return getattr(self.pipeline, "guider", None)

    def _shift_key(self) -> str | None:
        """Return the key for `flow_shift` in the scheduler's config.

        Return None if the scheduler has no such key, or derives the shift from the image size.
        """
        config = self.pipeline.scheduler.config
        if config.get("use_dynamic_shifting"):
            return None
        if config.get("use_flow_sigmas"):
            return "flow_shift"
        return "shift" if "shift" in config else None


def _guidance_scale(settings: GenerationSettings) -> float | None:
    return settings.guidance_scale if settings.true_cfg_scale is None else settings.true_cfg_scale


def _images(input_files: Sequence[Chunk]) -> list[Chunk]:
    return [file for file in input_files if _INPUT_BY_ROLE.get(file.meta["role"]) == "image"]


def _mask(file: Chunk) -> Image.Image:
    """Return a mask that is white where diffusers should paint. OpenAI's `mask` is transparent there."""
    mask = Image.fromarray(decode.image(file, alpha=True))
    return ImageOps.invert(mask.getchannel("A")) if file.meta["param"] == "mask" else mask.convert("L")
