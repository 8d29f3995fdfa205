"""A pipeline with modular blocks. Its blocks are split into three parts, and a stage loads only its own."""

from collections.abc import Collection
from typing import Any, TypeAlias

import accelerate
import diffusers
import torch
from diffusers.modular_pipelines import modular_pipeline
from diffusers.pipelines import auto_pipeline

from omnistage_api.v1alpha1.topology import PARTS, Part
from omnistage_runtime.engines.diffusion import families, step_batching
from omnistage_runtime.engines.diffusion.checkpoint import DiffusersCheckpoint
from omnistage_runtime.engines.diffusion.family import State
from omnistage_runtime.engines.diffusion.model import DiffusionModel, LoadOptions, select_workflows
from omnistage_runtime.engines.diffusion.settings import GenerationSettings
from omnistage_runtime.errors import ModelUnavailableError

_BlocksByPart: TypeAlias = dict[Part, list[Any]]

_DENOISE_BLOCK = "denoise"
# A block may ask for a group of values by the group's name, so the state also holds the groups.
_GROUPS_KEY = "_groups"


def create_pipeline(checkpoint: DiffusersCheckpoint) -> Any:
    """Return the modular pipeline without its weights, or None if diffusers has no blocks to split for it."""
    model_name = auto_pipeline._get_model(checkpoint.pipeline_name)
    if not checkpoint.is_modular and model_name not in modular_pipeline.MODULAR_PIPELINE_MAPPING:
        return None
    pipeline = diffusers.ModularPipeline.from_pretrained(str(checkpoint.root), trust_remote_code=False)
    return pipeline if _DENOISE_BLOCK in pipeline.blocks.sub_blocks else None


class ModularModel(DiffusionModel):
    """A diffusers `ModularPipeline`, with the weights of this stage's parts."""

    def __init__(self, pipeline: Any, checkpoint: DiffusersCheckpoint, options: LoadOptions) -> None:
        self.pipeline = pipeline
        family_class = families.find(pipeline)
        blocks = pipeline.blocks
        reachable = {
            name: triggers
            for name, triggers in _workflows(blocks).items()
            if triggers <= family_class.media_inputs
        }
        self.workflows = select_workflows(reachable, options.workflows)
        self._blocks = {name: _split_blocks(blocks, triggers) for name, triggers in self.workflows.items()}
        self._input_names = {name: _declared_inputs(by_part, PARTS) for name, by_part in self._blocks.items()}
        with_weights: set[str] = set()
        for part in options.parts:
            with_weights |= self._components(part) - set(family_class.config_only_components.get(part, ()))
        others = set().union(*map(self._components, PARTS)) - with_weights
        self._load(checkpoint, options, with_weights, others)
        self.family = family_class(pipeline, options.max_pixels)

    def input_names(self, workflow: str) -> Collection[str]:
        return self._input_names[workflow]

    def run(self, part: Part, workflow: str, settings: GenerationSettings, state: State) -> State:
        by_part = self._blocks[workflow]
        pipeline = self.pipeline_for_sample(settings)
        groups = {group: list(names) for group, names in state.get(_GROUPS_KEY, {}).items()}
        pipeline_state = modular_pipeline.PipelineState(dict(state), groups)
        sequence = diffusers.SequentialPipelineBlocks.from_blocks_dict(dict(enumerate(by_part[part])))
        for param in sequence.inputs:
            if param.name:
                value = pipeline_state.values.get(param.name, param.default)
                pipeline_state.set(param.name, value, param.kwargs_type)
        for block in by_part[part]:
            step_batching.raise_if_aborted()
            block(pipeline, pipeline_state)
        later_parts = PARTS[PARTS.index(part) + 1 :]
        if not later_parts:
            return dict(pipeline_state.values)
        return _keep_only(pipeline_state, _declared_inputs(by_part, later_parts))

    def _components(self, part: Part) -> set[str]:
        """Return the pretrained components that a part's blocks use, in any workflow."""
        declared: set[str] = set()
        for by_part in self._blocks.values():
            for block in by_part[part]:
                declared.update(spec.name for spec in block.expected_components)
        return declared.intersection(self.pipeline.pretrained_component_names)

    def _load(
        self, checkpoint: DiffusersCheckpoint, options: LoadOptions, with_weights: set[str], others: set[str]
    ) -> None:
        """Load this stage's components, and the configs of the others.

        Blocks read the configs of other parts' models, and silently assume sizes if those are missing.
        """
        if missing := sorted(with_weights - set(checkpoint.components())):
            raise ModelUnavailableError(f"The index of the model {checkpoint.name} lists no {missing[0]}.")
        classes = {name: self.pipeline.get_component_spec(name).type_hint for name in with_weights | others}
        has_config = (diffusers.ModelMixin, diffusers.SchedulerMixin)
        config_only = [name for name in others if classes[name] and issubclass(classes[name], has_config)]
        checkpoint.fetch(with_weights, config_only)
        for name in sorted((*with_weights, *config_only)):
            component_class = classes[name]
            folder = str(checkpoint.folder(name))
            if not issubclass(component_class, torch.nn.Module):
                component = component_class.from_pretrained(folder)
            elif name in with_weights:
                loaded = component_class.from_pretrained(folder, dtype=options.dtype, use_safetensors=True)
                component = loaded.to(options.device)
            else:
                component = _ConfigOnlyModel(component_class, folder)
            setattr(self.pipeline, name, component)


class _ConfigOnlyModel:
    """A model without weights, whose config the blocks can read.

    It is not a `torch.nn.Module`, because the pipeline would then take its `meta` device as the one to run
    on.
    """

    def __init__(self, model_class: Any, folder: str) -> None:
        with accelerate.init_empty_weights():
            self._empty = model_class.from_config(model_class.load_config(folder))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._empty, name)


def _workflows(blocks: Any) -> dict[str, frozenset[str]]:
    """Return the inputs, other than the prompt, that trigger each workflow."""
    required = {param.name for param in blocks.inputs if param.required} & {"image"}
    workflows = {}
    for name, triggers in (blocks._workflow_map or {"default": required}).items():
        # A tuple lists alternative sets of triggers.
        first_set = triggers[0] if isinstance(triggers, tuple) else triggers
        workflows[name] = frozenset(first_set) - {"prompt"}
    return workflows


def _split_blocks(blocks: Any, triggers: Collection[str]) -> _BlocksByPart:
    """Return a workflow's blocks by part: those before the denoising block, in it, and after it."""
    top_level = list(blocks.sub_blocks)
    denoise_position = top_level.index(_DENOISE_BLOCK)
    by_part: _BlocksByPart = {part: [] for part in PARTS}
    executed = blocks.get_execution_blocks(prompt=True, **dict.fromkeys(triggers, True))
    for path, block in executed.sub_blocks.items():
        position = top_level.index(path.partition(".")[0])
        if position < denoise_position:
            by_part["encoder"].append(block)
        elif position == denoise_position:
            by_part["denoiser"].append(block)
        else:
            by_part["decoder"].append(block)
        block.progress_bar = step_batching.StepProgressBar
    return by_part


def _declared_inputs(by_part: _BlocksByPart, parts: Collection[Part]) -> set[str]:
    """Return the names of the inputs and of the groups that these parts declare."""
    names: set[str] = set()
    for part in parts:
        for block in by_part[part]:
            names.update(param.name or param.kwargs_type for param in block.inputs)
    return names


def _keep_only(pipeline_state: Any, names: set[str]) -> State:
    """Return the values whose own name, or whose group's name, is in `names`."""
    groups = {
        group: sorted(set(members))
        for group, members in pipeline_state.kwargs_mapping.items()
        if group in names
    }
    kept = names.union(*groups.values())
    values = {name: value for name, value in pipeline_state.values.items() if name in kept}
    return values | {_GROUPS_KEY: groups}
