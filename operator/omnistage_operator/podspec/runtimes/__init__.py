"""All that the operator knows about a runtime. Nothing else in it looks at a runtime's name."""

from omnistage_api.resolved import ResolvedPipeline
from omnistage_operator.podspec.runtimes import cells, native
from omnistage_operator.podspec.runtimes.interface import Runtime

_RUNTIMES: dict[str, Runtime] = {"native": native.NativeRuntime(), "vllm-omni": cells.CellRuntime()}


def for_pipeline(resolved: ResolvedPipeline) -> Runtime:
    return _RUNTIMES[resolved.runtime.name]
