"""The interface between the engine and a loaded pipeline, with or without modular blocks."""

import abc
import copy
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import diffusers
from diffusers.guiders.guider_utils import BaseGuidance

from omnistage_api import errors
from omnistage_api.v1alpha1.topology import Part
from omnistage_runtime.engines.diffusion.family import Family, State
from omnistage_runtime.engines.diffusion.settings import GenerationSettings
from omnistage_runtime.errors import StartError


class LoadOptions(NamedTuple):
    """Which parts and workflows of a model a stage loads, and how."""

    parts: Collection[Part]
    workflows: Collection[str]
    """If it is empty, every workflow that a request can trigger is loaded."""
    device: Any
    dtype: Any
    max_pixels: int


class DiffusionModel(abc.ABC):
    """A loaded pipeline that runs one part of one sample at a time."""

    pipeline: Any
    family: Family
    workflows: Mapping[str, frozenset[str]]
    """The media inputs that trigger each workflow."""

    @abc.abstractmethod
    def input_names(self, workflow: str) -> Collection[str]:
        """Return the names of the workflow's inputs."""

    @abc.abstractmethod
    def run(self, part: Part, workflow: str, settings: GenerationSettings, state: State) -> State:
        """Return a sample's state after this part. It blocks, and must be called through `StepBatcher`."""

    def pipeline_for_sample(self, settings: GenerationSettings) -> Any:
        """Return a copy of the pipeline that shares its models, and has its own schedulers and guiders."""
        pipeline = copy.copy(self.pipeline)
        for name, component in vars(self.pipeline).items():
            if isinstance(component, diffusers.SchedulerMixin | BaseGuidance):
                vars(pipeline)[name] = copy.deepcopy(component)
        self.family.configure(pipeline, settings)
        return pipeline


def select_workflows(
    offered: Mapping[str, frozenset[str]], listed: Collection[str]
) -> dict[str, frozenset[str]]:
    """Return the workflows that the stage lists, or all `offered` ones if it lists none."""
    if not offered:
        raise StartError("This pipeline needs inputs that no request can bring.")
    for name in listed:
        if name not in offered:
            raise StartError(
                f"This pipeline has no workflow {name!r}; {errors.suggest_or_list(name, offered)}"
            )
    return {name: offered[name] for name in listed or offered}
