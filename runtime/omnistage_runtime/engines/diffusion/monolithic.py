"""A pipeline with no modular blocks. It is one call, which counts as its denoiser."""

import inspect
from collections.abc import Collection

import diffusers
from diffusers.pipelines import auto_pipeline

from omnistage_api.v1alpha1.topology import PARTS, Part
from omnistage_runtime.engines.diffusion import model, step_batching
from omnistage_runtime.engines.diffusion.checkpoint import DiffusersCheckpoint
from omnistage_runtime.engines.diffusion.family import Family, State
from omnistage_runtime.engines.diffusion.settings import GenerationSettings
from omnistage_runtime.errors import StartError


class MonolithicModel(model.DiffusionModel):
    def __init__(self, checkpoint: DiffusersCheckpoint, order: model.LoadOptions) -> None:
        name = checkpoint.pipeline_name
        kind = getattr(diffusers, name, None)
        if not (isinstance(kind, type) and issubclass(kind, diffusers.DiffusionPipeline)):
            raise StartError(f"This engine cannot run {name} with diffusers {diffusers.__version__}.")
        if len(order.parts) < len(PARTS):
            raise StartError(f"{name} has no modular blocks to split; run it as one stage, with no parts.")
        self._takes = frozenset(inspect.signature(kind.__call__).parameters)
        self.workflows = model.chosen(_workflows(name, self._takes), order.workflows)
        checkpoint.fetch(checkpoint.components())
        loaded = diffusers.DiffusionPipeline.from_pretrained(
            checkpoint.root, dtype=order.dtype, use_safetensors=True, trust_remote_code=False
        )
        self.pipeline = loaded.to(order.device)
        self.pipeline.progress_bar = step_batching.StepProgressBar
        self.family = Family(self.pipeline, order.max_pixels)

    def input_names(self, workflow: str) -> Collection[str]:
        return self._takes

    def run(self, part: Part, workflow: str, settings: GenerationSettings, state: State) -> State:
        if part != "denoiser":
            return state
        output = self.view(settings)(**{name: state[name] for name in state.keys() & self._takes})
        return {"videos": output.frames} if "frames" in output else {"images": output.images}


def _workflows(name: str, takes: frozenset[str]) -> dict[str, frozenset[str]]:
    """A signature does not say whether an image is optional, but diffusers' table of tasks does."""
    media = takes & Family.media_inputs
    from_text = name in {kind.__name__ for kind in auto_pipeline.AUTO_TEXT2IMAGE_PIPELINES_MAPPING.values()}
    offered = {"text": frozenset[str]()} if from_text or not media else {}
    return (offered | {"image": media} if media else offered) if "prompt" in takes else {}
