"""Cuts a modular pipeline's own blocks into three parts, and loads what some of those parts need."""

from collections.abc import Collection
from typing import Any, TypeAlias

import accelerate
import diffusers
import torch
from diffusers.modular_pipelines import modular_pipeline
from diffusers.pipelines import auto_pipeline

from omnistage_api.v1alpha1.topology import PARTS, Part
from omnistage_runtime.engines.diffusion import families, model, step_batching
from omnistage_runtime.engines.diffusion.checkpoint import DiffusersCheckpoint
from omnistage_runtime.engines.diffusion.family import State
from omnistage_runtime.engines.diffusion.settings import GenerationSettings
from omnistage_runtime.errors import ModelUnavailableError

_Cut: TypeAlias = dict[Part, list[Any]]

_DENOISE = "denoise"
# Blocks may ask for a group of values by its name, so the groups travel with the values.
_GROUPS = "_groups"


def pipeline_of(checkpoint: DiffusersCheckpoint) -> Any:
    """With no weights yet. None if diffusers has no blocks for it, or none that can be cut."""
    family = auto_pipeline._get_model(checkpoint.pipeline_name)
    if not checkpoint.is_modular and family not in modular_pipeline.MODULAR_PIPELINE_MAPPING:
        return None
    pipeline = diffusers.ModularPipeline.from_pretrained(str(checkpoint.root), trust_remote_code=False)
    return pipeline if _DENOISE in pipeline.blocks.sub_blocks else None


class ModularModel(model.DiffusionModel):
    def __init__(self, pipeline: Any, checkpoint: DiffusersCheckpoint, order: model.LoadOptions) -> None:
        self.pipeline, kind, blocks = pipeline, families.find(pipeline), pipeline.blocks
        offered = {name: each for name, each in _workflows(blocks).items() if each <= kind.media_inputs}
        self.workflows = model.chosen(offered, order.workflows)
        self._cuts = {name: _cut(blocks, triggers) for name, triggers in self.workflows.items()}
        self._takes = {name: _names(cut, PARTS) for name, cut in self._cuts.items()}
        own = {
            name
            for part in order.parts
            for name in self._needs(part) - {*kind.config_only_components.get(part, ())}
        }
        self._load(checkpoint, order, own, others=set().union(*map(self._needs, PARTS)) - own)
        self.family = kind(pipeline, order.max_pixels)

    def input_names(self, workflow: str) -> Collection[str]:
        return self._takes[workflow]

    def run(self, part: Part, workflow: str, settings: GenerationSettings, state: State) -> State:
        cut, view = self._cuts[workflow], self.view(settings)
        groups = {group: list(names) for group, names in state.get(_GROUPS, {}).items()}
        live = modular_pipeline.PipelineState(dict(state), groups)
        for param in diffusers.SequentialPipelineBlocks.from_blocks_dict(dict(enumerate(cut[part]))).inputs:
            if param.name:
                live.set(param.name, live.values.get(param.name, param.default), param.kwargs_type)
        for block in cut[part]:
            step_batching.raise_if_aborted()
            block(view, live)
        later = PARTS[PARTS.index(part) + 1 :]
        return _wanted(live, cut, later) if later else dict(live.values)

    def _needs(self, part: Part) -> set[str]:
        blocks = [block for cut in self._cuts.values() for block in cut[part]]
        declared = {spec.name for block in blocks for spec in block.expected_components}
        return declared.intersection(self.pipeline.pretrained_component_names)

    def _load(
        self, checkpoint: DiffusersCheckpoint, order: model.LoadOptions, own: set[str], others: set[str]
    ) -> None:
        """Blocks read the configs of other parts' models, and silently assume sizes if those are absent."""
        if missing := sorted(own - {*checkpoint.components()}):
            raise ModelUnavailableError(f"The index of the model {checkpoint.name} lists no {missing[0]}.")
        kinds = {name: self.pipeline.get_component_spec(name).type_hint for name in sorted(own | others)}
        configured = (diffusers.ModelMixin, diffusers.SchedulerMixin)
        configs = [name for name in others if kinds[name] and issubclass(kinds[name], configured)]
        checkpoint.fetch(own, configs)
        for name in sorted((*own, *configs)):
            folder = str(checkpoint.folder(name))
            component = _loaded(kinds[name], folder, order) if name in own else _outline(kinds[name], folder)
            setattr(self.pipeline, name, component)


class _Outline:
    """A model with no weights. It is no Module, so that the pipeline does not take on its device."""

    def __init__(self, empty: Any) -> None:
        self._empty = empty

    def __getattr__(self, name: str) -> Any:
        return getattr(self._empty, name)


def _loaded(kind: Any, folder: str, order: model.LoadOptions) -> Any:
    if not issubclass(kind, torch.nn.Module):
        return kind.from_pretrained(folder)
    return kind.from_pretrained(folder, dtype=order.dtype, use_safetensors=True).to(order.device)


def _outline(kind: Any, folder: str) -> Any:
    if not issubclass(kind, torch.nn.Module):
        return kind.from_pretrained(folder)
    with accelerate.init_empty_weights():
        return _Outline(kind.from_config(kind.load_config(folder)))


def _workflows(blocks: Any) -> dict[str, frozenset[str]]:
    required = {param.name for param in blocks.inputs if param.required} & {"image"}
    listed = blocks._workflow_map or {"default": required}
    firsts = {name: each[0] if isinstance(each, tuple) else each for name, each in listed.items()}
    return {name: frozenset(triggers) - {"prompt"} for name, triggers in firsts.items()}


def _cut(blocks: Any, triggers: Collection[str]) -> _Cut:
    order = list(blocks.sub_blocks)
    cut: _Cut = {part: [] for part in PARTS}
    chosen = blocks.get_execution_blocks(prompt=True, **dict.fromkeys(triggers, True))
    for path, block in chosen.sub_blocks.items():
        distance = order.index(path.partition(".")[0]) - order.index(_DENOISE)
        cut["encoder" if distance < 0 else "decoder" if distance else "denoiser"].append(block)
        block.progress_bar = step_batching.StepProgressBar
    return cut


def _names(cut: _Cut, parts: Collection[Part]) -> set[str]:
    """The inputs and the groups that these parts declare."""
    return {
        param.name or param.kwargs_type for part in parts for block in cut[part] for param in block.inputs
    }


def _wanted(live: Any, cut: _Cut, later: Collection[Part]) -> State:
    names = _names(cut, later)
    groups = {group: sorted({*members}) for group, members in live.kwargs_mapping.items() if group in names}
    names.update(*groups.values())
    return {name: value for name, value in live.values.items() if name in names} | {_GROUPS: groups}
