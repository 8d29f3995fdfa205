"""The table of runtimes. Code that depends on the runtime reads its row, and does not compare names."""

from typing import NamedTuple

from omnistage_api.v1alpha1.pipeline import PipelineSpec, Runtime


class RuntimeTraits(NamedTuple):
    """The ways in which one runtime differs from the other."""

    name: Runtime
    runs_cells: bool
    """Whether the stages are replicated together, as a cell. If not, each replica of a stage is a pod."""


NATIVE = RuntimeTraits(name="native", runs_cells=False)
VLLM_OMNI = RuntimeTraits(name="vllm-omni", runs_cells=True)
BY_NAME = {runtime.name: runtime for runtime in (NATIVE, VLLM_OMNI)}


def for_spec(spec: PipelineSpec) -> RuntimeTraits:
    """Return the runtime that the spec names, or else the default for its kind of pipeline."""
    if spec.runtime:
        return BY_NAME[spec.runtime]
    return NATIVE if spec.topology else VLLM_OMNI
