"""What a pipeline's blocks do not declare: how requests map to their inputs, and their outputs to chunks.

This class suits any pipeline that keeps to diffusers' habits. `families` lists those that need more.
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
_ROLES = {"reference": "image", "first_frame": "image", "mask": "mask_image"}
_SCALES = ("guidance_scale", "true_cfg_scale")
# What a model does anyway if it has no such setting.
_NEUTRAL = {"guidance_scale": 1, "true_cfg_scale": 1, "negative_prompt": "", "generate_sound": False}


class Family:
    settings: type[GenerationSettings] = GenerationSettings
    media_inputs = frozenset(_ROLES.values())
    """The inputs that files can fill. A workflow that is triggered by any other is not offered."""
    max_images = 1
    shrinks_images = False
    """Whether the blocks scale a large image down. Otherwise it sets the size, if the request does not."""
    batched_arguments: tuple[str, ...] = ()
    """The transformer's arguments that have a row for each sample, latents first. With none, no batches."""
    config_only_components: Mapping[Part, Collection[str]] = {}
    """The models that a part's blocks declare, but read only the config of."""
    state_dataclasses: tuple[type, ...] = ()
    """The dataclasses that may be in the state between two parts."""
    cpu_state_keys: Collection[str] = ()
    """The names in that state whose tensors the blocks expect on the CPU."""
    output_type = "np"

    def __init__(self, pipeline: Any, max_pixels: int) -> None:
        self.pipeline, self.max_pixels = pipeline, max_pixels

    def triggers(self, given: Sequence[Chunk], settings: GenerationSettings) -> frozenset[str]:
        """The media inputs that choose the workflow for these files."""
        for file in given:
            if file.meta["kind"] != "image" or file.meta["role"] not in _ROLES:
                what = f"{file.meta['kind']} as a {file.meta['role'].replace('_', ' ')}"
                raise RequestError(f"This model takes no {what}.", param=file.meta["param"])
        return frozenset(_ROLES[file.meta["role"]] for file in given)

    def inputs(self, settings: GenerationSettings) -> State:
        """The settings that are for the blocks to read. The rest are the engine's, or for `tune`."""
        others, count = {"n", "seed", "fps", "seconds"}, video_length.frame_count(self.pipeline, settings)
        if self._guider():
            others.update(_SCALES)
        if self._shift_key():
            others.add("flow_shift")
        return settings.model_dump(exclude=others, exclude_none=True) | (
            {"num_frames": count} if count else {}
        )

    def check(self, settings: GenerationSettings, given: Sequence[Chunk], takes: Collection[str]) -> None:
        """Refuse what would be ignored or rounded. `takes` has the blocks' inputs. It must not block."""
        if not video_length.makes_video(takes):
            for name in sorted(settings.model_fields_set & {"fps", "seconds"}):
                raise unsupported_setting(name)
        elif settings.n > 1:
            raise invalid_setting("n", "A request makes one video.")
        else:
            self.check_length(settings)
        for name, value in self.inputs(settings).items():
            if name not in takes and value != _NEUTRAL.get(name):
                raise unsupported_setting(name)
        self._check_size(settings)
        self._check_images(settings, _images(given))
        self._check_guidance(settings)

    def check_length(self, settings: GenerationSettings) -> None:
        video_length.check(self.pipeline, settings)

    def check_prompt(self, settings: GenerationSettings) -> None:
        """Refuse a prompt that would be cut short. It may use the tokenizer, and block."""

    def decode(self, given: Sequence[Chunk], settings: GenerationSettings) -> State:
        """The files as the blocks' inputs. It blocks."""
        state: State = {}
        if images := [Image.fromarray(decode.image(file)) for file in _images(given)]:
            state["image"] = images if self.max_images > 1 else images[0]
        for file in given:
            if file.meta["role"] == "mask":
                state["mask_image"] = _mask(file)
        return state

    def is_guided(self, scale: float) -> bool:
        return scale > 1

    def configure(self, view: Any, settings: GenerationSettings) -> None:
        """Set up one sample's view of the pipeline, whose schedulers and guiders are its own."""
        if self._guider() and (scale := _scale(settings)) is not None:
            # Some loops turn their guider on again, and 1 still means none.
            view.guider.guidance_scale = scale if self.is_guided(scale) else 1
            (view.guider.enable if self.is_guided(scale) else view.guider.disable)()
        if settings.flow_shift and (key := self._shift_key()):
            config = dict(view.scheduler.config)
            vars(view)["scheduler"] = view.scheduler.from_config(config, **{key: settings.flow_shift})

    def prune_state(self, state: State) -> State:
        """The state without whatever later blocks declare but do not read, before it is handed on."""
        return state

    def results(self, settings: GenerationSettings, state: State) -> Iterator[Chunk]:
        """One sample's output. It blocks."""
        if "videos" in state:
            yield from outputs.video_chunks(outputs.pixels(state["videos"][0], settings), settings.fps or 0)
        else:
            yield Chunk(tensors={"image": outputs.pixels(state["images"][:1], settings)[0]})

    def warmup_request(self, triggers: Collection[str]) -> tuple[Json, list[Chunk]]:
        """The settings and the files of a small request for the workflow with these triggers."""
        white = encode.image(np.full((WARMUP_SIDE, WARMUP_SIDE, 3), 255, np.uint8), "png")
        roles = [role for role in ("reference", "mask") if _ROLES[role] in triggers]
        params: Json = {"prompt": "A cat.", "width": WARMUP_SIDE, "height": WARMUP_SIDE}
        # A lower strength, as the defaults have, could leave no step to run.
        params |= {"n": 1, "num_inference_steps": 2, "strength": 1}
        return params, [files.attach(white, "image", "", role) for role in roles]

    def warmup_state(
        self, part: Part, triggers: Collection[str], settings: GenerationSettings
    ) -> State | None:
        """What the parts before would make of that request, in shape only. Without it, no warm-up."""
        return None

    def _check_size(self, settings: GenerationSettings) -> None:
        processor = getattr(self.pipeline, "image_processor", getattr(self.pipeline, "video_processor", None))
        multiple = processor.config.get("vae_scale_factor", 1) if processor else 1
        for name, side in (("width", settings.width), ("height", settings.height)):
            if side and side % multiple:
                raise invalid_setting(
                    name, f"This model needs a {name} that is a multiple of {multiple}, not {side}."
                )
        # The side that the model would choose could take the size past the limit.
        if bool(settings.width) != bool(settings.height):
            raise invalid_setting("width", "This model needs both a width and a height, or neither.")
        if (settings.width or 1) * (settings.height or 1) > self.max_pixels:
            raise invalid_setting("width", f"The size is over this model's {self.max_pixels:,} pixels.")

    def _check_images(self, settings: GenerationSettings, images: Sequence[Chunk]) -> None:
        if len(images) > self.max_images:
            message = f"This model takes at most {self.max_images} of the {len(images)} images."
            raise RequestError(message, param=images[0].meta["param"])
        for image in () if self.shrinks_images else images:
            width, height = settings.width or image.meta["width"], settings.height or image.meta["height"]
            if width * height > self.max_pixels or max(width, height) > MAX_SIDE:
                message = f"The result would be as large as the image, {width}x{height}; make either smaller."
                raise RequestError(message, param=image.meta["param"])

    def _check_guidance(self, settings: GenerationSettings) -> None:
        guider, scale = self._guider(), _scale(settings)
        if guider and settings.guidance_scale not in (None, scale):
            raise invalid_setting("true_cfg_scale", "This model has one scale; set only guidance_scale.")
        guided = (not guider or guider.num_conditions > 1) if scale is None else self.is_guided(scale)
        if settings.negative_prompt and not guided:
            raise invalid_setting("negative_prompt", "negative_prompt needs guidance; raise guidance_scale.")

    def _guider(self) -> Any:
        return getattr(self.pipeline, "guider", None)

    def _shift_key(self) -> str | None:
        """The scheduler's name for flow_shift, unless it works its shift out from the size."""
        config = self.pipeline.scheduler.config
        if config.get("use_dynamic_shifting"):
            return None
        return "flow_shift" if config.get("use_flow_sigmas") else "shift" if "shift" in config else None


def _scale(settings: GenerationSettings) -> float | None:
    return settings.guidance_scale if settings.true_cfg_scale is None else settings.true_cfg_scale


def _images(given: Sequence[Chunk]) -> list[Chunk]:
    return [file for file in given if _ROLES.get(file.meta["role"]) == "image"]


def _mask(file: Chunk) -> Image.Image:
    """diffusers paints what is white. OpenAI's `mask` marks that by transparency."""
    mask = Image.fromarray(decode.image(file, alpha=True))
    return ImageOps.invert(mask.getchannel("A")) if file.meta["param"] == "mask" else mask.convert("L")
