"""All that the operator knows about a runtime. Nothing else in it looks at a runtime's name."""

from typing import NamedTuple

from omnistage_api import resolve
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.pipeline import PipelineSpec


class Runtime(NamedTuple):
    mixes_vendors: bool
    needs_every_replica: bool
    """Whether it cannot start until every replica of every stage is there."""
    can_serve: bool


_RUNTIMES = {
    "native": Runtime(mixes_vendors=True, needs_every_replica=False, can_serve=True),
    "vllm-omni": Runtime(mixes_vendors=False, needs_every_replica=True, can_serve=False),
}


def of(spec: PipelineSpec) -> Runtime:
    return _RUNTIMES[resolve.runtime(spec)]


def require_serving(spec: PipelineSpec) -> None:
    if not of(spec).can_serve:
        remedy = "`omnistage plan` can place it, but this release starts pods only for native"
        raise ManifestError(
            Problem("spec.runtime", f"{resolve.runtime(spec)} cannot be served yet; {remedy}")
        )
