"""All that the operator knows about a runtime. Nothing else in it looks at a runtime's name."""

from omnistage_api import resolve
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_operator.podspec.runtimes import cells, native
from omnistage_operator.podspec.runtimes.interface import Runtime

_RUNTIMES: dict[str, Runtime] = {"native": native.NativeRuntime(), "vllm-omni": cells.CellRuntime()}


def for_spec(spec: PipelineSpec) -> Runtime:
    return _RUNTIMES[resolve.runtime(spec)]
