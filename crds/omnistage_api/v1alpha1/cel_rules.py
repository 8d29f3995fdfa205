"""The CEL rules that involve several fields of a spec, and the messages that the loader shares with them."""

from typing import NamedTuple

from omnistage_api.v1alpha1 import base


class CellField(NamedTuple):
    """The rule for a field of the spec that the native runtime does not have."""

    is_unset: str
    """A CEL expression that is true if the field is not used."""
    remedy: str


ONE_SOURCE = "set pipeline or topology, not both"
NO_SOURCE = "name a pipeline that `omnistage catalog` lists, or write a topology, or set runtime: vllm-omni"
NOT_NATIVE = "the catalogue's pipelines run on vllm-omni; remove runtime, or write a topology"
NO_ENGINE = "name the engine; llm_generation has no default"
ONLY_FOR_CELLS = {
    "replicas": CellField(
        "!has(self.replicas) || self.replicas == 1", "set num_replicas in spec.deploy.stages"
    ),
    "voices": CellField("!has(self.voices)", "native stages take no uploaded voices, so remove it"),
    "autoscaling": CellField("!has(self.autoscaling)", "set it on the entries of spec.stages"),
}
VLLM_OMNI_ONLY = "only the vllm-omni runtime has this"
URL_PATTERN = "^ *[A-Za-z][-+.A-Za-z0-9]*:/"
NO_URL = "a model cannot be fetched from a URL; use a hub id, or a path in a mounted volume"
_NOT_NATIVE_TOPOLOGY = "!has(self.topology) || has(self.runtime) && self.runtime == 'vllm-omni'"


def _has_no_url(spec: str) -> dict[str, str]:
    """Return, by field, the CEL for a spec that names no model by URL."""
    return {
        "model": f"!{spec}.model.matches('{URL_PATTERN}')",
        "topology": f"!has({spec}.topology)"
        f" || {spec}.topology.stages.all(s, !has(s.model) || !s.model.matches('{URL_PATTERN}'))",
    }


# Before Kubernetes 1.33, the status of a stored object that breaks a rule cannot be updated. So a URL is
# rejected only when it is new: here when the pipeline is created, and in `SCHEMA` when it is edited.
ON_CREATION = base.rules(
    *(
        (f".spec.{field}", f"has(self.status) || {rule}", NO_URL)
        for field, rule in _has_no_url("self.spec").items()
    )
)
SCHEMA = base.rules(
    *(
        (f".{field}", f"({rule}) || !({_has_no_url('oldSelf')[field]})", NO_URL)
        for field, rule in _has_no_url("self").items()
    ),
    (".pipeline", "!has(self.pipeline) || !has(self.topology)", ONE_SOURCE),
    (
        ".pipeline",
        "has(self.pipeline) || has(self.topology) || has(self.runtime) && self.runtime == 'vllm-omni'",
        NO_SOURCE,
    ),
    (".runtime", "!has(self.pipeline) || !has(self.runtime) || self.runtime != 'native'", NOT_NATIVE),
    (
        ".topology.stages",
        f"{_NOT_NATIVE_TOPOLOGY}"
        " || self.topology.stages.all(s, s.execution_type != 'llm_generation' || has(s.engine))",
        NO_ENGINE,
    ),
    (
        ".deploy.stages",
        "!has(self.topology) || !has(self.deploy) || !has(self.deploy.stages)"
        " || self.deploy.stages.all(s, s.stage_id < size(self.topology.stages))",
        "every stage_id must be one of spec.topology.stages",
    ),
    (
        ".stages",
        "!has(self.topology) || !has(self.stages)"
        " || self.stages.all(s, self.topology.stages.exists(t, t.model_stage == s.name))",
        "every name must be a model_stage of spec.topology.stages",
    ),
    (
        ".stages",
        "!has(self.stages) || self.stages.all(s, self.stages.exists_one(t, t.name == s.name))",
        "give each name one entry",
    ),
    *(
        (f".{field}", f"{_NOT_NATIVE_TOPOLOGY} || {unset}", f"{VLLM_OMNI_ONLY}; {remedy}")
        for field, (unset, remedy) in ONLY_FOR_CELLS.items()
    ),
)
