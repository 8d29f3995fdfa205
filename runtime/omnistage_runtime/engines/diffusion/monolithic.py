"""A pipeline without modular blocks. It runs as one call, which counts as its denoiser."""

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
    """An ordinary `DiffusionPipeline`. One stage must run all of it."""

    def __init__(self, checkpoint: DiffusersCheckpoint, options: model.LoadOptions) -> None:
        name = checkpoint.pipeline_name
        pipeline_class = getattr(diffusers, name, None)
        if not (isinstance(pipeline_class, type) and issubclass(pipeline_class, diffusers.DiffusionPipeline)):
            raise StartError(f"This engine cannot run {name} with diffusers {diffusers.__version__}.")
        if len(options.parts) < len(PARTS):
            raise StartError(f"{name} has no modular blocks to split; run it as one stage, with no parts.")
        self._input_names = frozenset(inspect.signature(pipeline_class.__call__).parameters)
        self.workflows = model.select_workflows(_workflows(name, self._input_names), options.workflows)
        checkpoint.fetch(checkpoint.components())
        loaded = diffusers.DiffusionPipeline.from_pretrained(
            checkpoint.root, dtype=options.dtype, use_safetensors=True, trust_remote_code=False
        )
        self.pipeline = loaded.to(options.device)
        self.pipeline.progress_bar = step_batching.StepProgressBar
        self.family = Family(self.pipeline, options.max_pixels)

    def input_names(self, workflow: str) -> Collection[str]:
        return self._input_names

    def run(self, part: Part, workflow: str, settings: GenerationSettings, state: State) -> State:
        if part != "denoiser":
            return state
        inputs = {name: state[name] for name in state.keys() & self._input_names}
        output = self.pipeline_for_sample(settings)(**inputs)
        return {"videos": output.frames} if "frames" in output else {"images": output.images}


def _workflows(name: str, input_names: frozenset[str]) -> dict[str, frozenset[str]]:
    """Return the pipeline's workflows. Only diffusers' table of tasks says whether an image is optional."""
    if "prompt" not in input_names:
        return {}
    media = input_names & Family.media_inputs
    from_text = name in {
        pipeline_class.__name__ for pipeline_class in auto_pipeline.AUTO_TEXT2IMAGE_PIPELINES_MAPPING.values()
    }
    workflows: dict[str, frozenset[str]] = {}
    if from_text or not media:
        workflows["text"] = frozenset()
    if media:
        workflows["image"] = media
    return workflows
