"""Reads a diffusion stage's engine arguments, and loads its parts of the model."""

from typing import Literal

import diffusers
import torch
import transformers
from pydantic import BaseModel, Field

from omnistage_api.validation import diffusion
from omnistage_runtime.engines import arguments, torch_devices
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.diffusion import modular, monolithic, requests
from omnistage_runtime.engines.diffusion.checkpoint import DiffusersCheckpoint
from omnistage_runtime.engines.diffusion.model import DiffusionModel, LoadOptions
from omnistage_runtime.errors import RequestError, StartError

_DEFAULT_BATCH_SIZE = 4


class _Arguments(BaseModel, extra="forbid", strict=True):
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    workflows: list[str] = []
    max_num_seqs: int | None = Field(None, ge=1, le=256)
    max_pixels: int = Field(2048 * 2048, ge=1)
    num_threads: int | None = Field(None, ge=1)


def load(context: Context) -> tuple[DiffusionModel, LoadOptions, int]:
    """Return the model, the options with which it was loaded, and how many samples may run at once."""
    engine_args = context.settings.engine_args
    # The parallelism settings are dropped. Manifest validation allows only values that turn parallelism off.
    args = arguments.parse(
        _Arguments, {key: engine_args[key] for key in engine_args.keys() - diffusion.PARALLEL_KEYS}
    )
    device = torch_devices.for_platform(context.settings.platform)
    default_dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    dtype = default_dtype if args.dtype == "auto" else getattr(torch, args.dtype)
    if args.num_threads:
        torch.set_num_threads(args.num_threads)
    options = LoadOptions(
        parts=context.stage.own_parts,
        workflows=args.workflows,
        device=device,
        dtype=dtype,
        max_pixels=args.max_pixels,
    )
    model = _load_model(context, options)
    if "encoder" in options.parts:
        _check_defaults(model, context)
    can_batch = "denoiser" in options.parts and model.family.batched_arguments
    if not can_batch and (args.max_num_seqs or 1) > 1:
        cause = "this model has no batches" if "denoiser" in options.parts else "only a denoiser has batches"
        raise StartError(f"max_num_seqs is {args.max_num_seqs}, but {cause}; use num_replicas.")
    return model, options, args.max_num_seqs or (_DEFAULT_BATCH_SIZE if can_batch else 1)


def _load_model(context: Context, options: LoadOptions) -> DiffusionModel:
    checkpoint = DiffusersCheckpoint(context)
    context.report(f"loading the {' and '.join(options.parts)} of {checkpoint.name}")
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
    try:
        pipeline = modular.create_pipeline(checkpoint)
        return (
            modular.ModularModel(pipeline, checkpoint, options)
            if pipeline
            else monolithic.MonolithicModel(checkpoint, options)
        )
    except (OSError, ValueError) as error:
        raise StartError(f"The model {checkpoint.name} cannot be loaded: {str(error)[:500]}") from error


def _check_defaults(model: DiffusionModel, context: Context) -> None:
    if unusable := sorted(context.settings.default_sampling_params.keys() & {"prompt", "n", "seed"}):
        raise StartError(
            f"default_sampling_params.{unusable[0]} would never apply: each request has its own."
        )
    try:
        requests.admit(model, context, {})
    except RequestError as error:
        raise StartError(f"In default_sampling_params or sampling_constraints: {error}") from None
