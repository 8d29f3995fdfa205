"""What the engine needs of a pipeline, whether it has modular blocks or not."""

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
    """What a stage wants loaded."""

    parts: Collection[Part]
    workflows: Collection[str]
    """With none, all that requests can reach."""
    device: Any
    dtype: Any
    max_pixels: int


class DiffusionModel(abc.ABC):
    pipeline: Any
    family: Family
    workflows: Mapping[str, frozenset[str]]
    """The media inputs that choose each."""

    @abc.abstractmethod
    def input_names(self, workflow: str) -> Collection[str]:
        """The names of its inputs."""

    @abc.abstractmethod
    def run(self, part: Part, workflow: str, settings: GenerationSettings, state: State) -> State:
        """One sample's state after this part. It blocks, and must be called through `Turns`."""

    def view(self, settings: GenerationSettings) -> Any:
        """The pipeline for one sample: the same models, with its own copy of all that counts steps."""
        view = copy.copy(self.pipeline)
        for name, component in vars(self.pipeline).items():
            if isinstance(component, diffusers.SchedulerMixin | BaseGuidance):
                vars(view)[name] = copy.deepcopy(component)
        self.family.configure(view, settings)
        return view


def chosen(offered: Mapping[str, frozenset[str]], wanted: Collection[str]) -> dict[str, frozenset[str]]:
    if not offered:
        raise StartError("This pipeline needs inputs that no request can bring.")
    for name in wanted:
        if name not in offered:
            raise StartError(
                f"This pipeline has no workflow {name!r}; {errors.suggest_or_list(name, offered)}"
            )
    return {name: offered[name] for name in wanted or offered}
