"""The table of runtimes. Code that depends on the runtime reads its row, and does not compare names.

The checks that only one runtime has are listed by its name, in `validation.checks` and
`validation.ignored_fields`.
"""

from typing import NamedTuple

from omnistage_api.v1alpha1.pipeline import PipelineSpec, Runtime


class RuntimeTraits(NamedTuple):
    """The ways in which a spec means something different in one runtime than in the other."""

    name: Runtime
    runs_cells: bool
    """Whether the stages are replicated together, as a cell. A pod of a cell may hold several replicas of a
    stage. If false, each replica of a stage is a pod."""
    allows_branches: bool
    """Whether a stage may have any earlier stages as its inputs. If not, the stages form a chain."""
    has_own_engines: bool
    """Whether the topology chooses each stage's engine, and Omnistage routes requests to the stages."""
    has_own_connectors: bool
    """Whether the connectors are Omnistage's. An edge then refers to its connector by an alias, and the
    connector's `name` is optional."""
    reads_model_key: bool
    """Whether the key `model` in a stage's deploy values names the checkpoint that the stage loads."""
    allows_unused_memory_shares: bool
    """Whether the `gpu_memory_utilization` of the stages on a device may add up to more than 1, provided that
    the excess belongs to stages that do not allocate their whole share."""
    streams_single_stage: bool
    """Whether `async_chunk` applies to a pipeline that has only one stage."""
    overlays_unlisted_stages: bool
    """Whether a platform's overlay applies to a stage that has no entry in `deploy.stages`."""
    filters_pipeline_wide_keys: bool
    """Whether a stage inherits only the pipeline-wide keys that its engine understands."""
    merges_sampling_constraints: bool
    """Whether the topology's constraints are merged into the default sampling parameters. If not, a stage
    reads them from the graph, and applies them to each request."""


NATIVE = RuntimeTraits(
    name="native",
    runs_cells=False,
    allows_branches=True,
    has_own_engines=True,
    has_own_connectors=True,
    reads_model_key=False,
    allows_unused_memory_shares=False,
    streams_single_stage=True,
    overlays_unlisted_stages=True,
    filters_pipeline_wide_keys=True,
    merges_sampling_constraints=False,
)
VLLM_OMNI = RuntimeTraits(
    name="vllm-omni",
    runs_cells=True,
    allows_branches=False,
    has_own_engines=False,
    has_own_connectors=False,
    reads_model_key=True,
    allows_unused_memory_shares=True,
    streams_single_stage=False,
    overlays_unlisted_stages=False,
    filters_pipeline_wide_keys=False,
    merges_sampling_constraints=True,
)
_BY_NAME = {runtime.name: runtime for runtime in (NATIVE, VLLM_OMNI)}


def for_spec(spec: PipelineSpec) -> RuntimeTraits:
    """Return the runtime that the spec names, or else the default for its kind of pipeline."""
    if spec.runtime:
        return _BY_NAME[spec.runtime]
    return NATIVE if spec.topology else VLLM_OMNI
