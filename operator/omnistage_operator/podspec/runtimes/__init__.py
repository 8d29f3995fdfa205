"""The table of runtimes: what differs between the pods of a native pipeline and those of a cell.

Modules, from the top layer down:

- `native`: Omnistage's own runtime.
- `cells`: vLLM-Omni, on its own images.
- `interface`: the `RuntimePods` protocol that both implement.
"""

from omnistage_api.resolved import ResolvedPipeline
from omnistage_operator.podspec.runtimes import cells, native
from omnistage_operator.podspec.runtimes.interface import RuntimePods

_RUNTIMES: dict[str, RuntimePods] = {"native": native.NativePods(), "vllm-omni": cells.CellPods()}


def for_pipeline(resolved: ResolvedPipeline) -> RuntimePods:
    """Return the row for the pipeline's runtime."""
    return _RUNTIMES[resolved.runtime.name]
