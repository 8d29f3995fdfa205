"""Revisions, and the hashes that decide when stage pods are replaced.

A revision is the set of pods that may exchange data, with the Helm values as they were when it was created.
A change of its id replaces all of the pods. A change of a sizing hash replaces only the pods of one unit.

Hashes cover what the user wrote, never what Omnistage builds from it, and skip fields left at their default.
So a release that adds a field, or builds pods differently, restarts no stage.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from pydantic import BaseModel

from omnistage_api import Json, wiring
from omnistage_api.resolution import stage_groups
from omnistage_api.resolved import ResolvedPipeline, resolve
from omnistage_api.v1alpha1.pipeline import Accelerator, OmniPipeline, PipelineSpec, StageOptions
from omnistage_operator import kube, names
from omnistage_operator.observed import ObservedState
from omnistage_operator.settings import Settings

SETTINGS_FILE = "settings.json"
PINNED_SETTINGS = {"images", "stage_pod_template", "platform_pod_templates"}
"""The Helm values that a revision keeps. The accelerator table is not among them, as it describes the
cluster."""
FORMAT = 2
"""The version of a revision's ConfigMap, which is written into it for later releases to read."""

# The fields of the spec that every stage pod is built from.
_SIZING_FIELDS = {
    "pod_template",
    "model_cache",
    "hub_token_secret",
    "priority_class_name",
    "startup_timeout_seconds",
}


@dataclass(frozen=True)
class Revision:
    """One version of a pipeline's stage graph and images. Only pods of the same revision exchange data."""

    pipeline: OmniPipeline
    id: str
    """A hash of the fingerprint and the pinned Helm values."""
    fingerprint: str
    """A hash of the parts of the pipeline that make a new revision when they change."""
    graph: wiring.Graph
    settings: Settings
    has_bounded_gateway: bool = True
    """Whether its gateway's image keeps to a memory limit. The gateway of release 0.1 does not."""

    @property
    def resolved(self) -> ResolvedPipeline:
        """The pipeline's spec with everything that follows from it."""
        return resolve(self.pipeline.spec)

    @property
    def token_secret(self) -> str:
        """The name of the Secret with the pipeline token."""
        # With the uid in the name, a pipeline that is created again never uses the Secret of the deleted one,
        # which is about to be garbage collected.
        return self.name("link", names.digest(self.pipeline.metadata.uid))

    def name(self, *suffixes: str) -> str:
        """Return the name of one of the pipeline's children."""
        return names.child(self.pipeline.metadata.name, *suffixes)

    def labels(self, component: str) -> dict[str, str]:
        """Return the labels of the revision's objects for one component, such as `stage` or `gateway`."""
        own = {names.COMPONENT: component, names.REVISION: self.id}
        return names.labels(self.pipeline.metadata.name) | own

    def stage_options(self, stage_id: int) -> StageOptions:
        """Return what `spec.stages` sets for the stage."""
        return self.pipeline.spec.options(self.graph.stages[stage_id].model_stage)


def target_revision(
    pipeline: OmniPipeline,
    groups: Sequence[tuple[int, ...]],
    platform: str | None,
    settings: Settings,
    observed: ObservedState,
) -> Revision:
    """Return the revision that the spec asks for, in the layout with these groups of stage ids and platform.

    A revision that has served keeps its pinned Helm values. Until then, it uses the installation's current
    values.
    """
    graph = resolve(pipeline.spec).graph
    fingerprint = names.digest(
        pipeline.metadata.uid,
        pipeline.metadata.annotations.get(names.RESTART),
        _non_defaults(graph),
        groups,
        sorted({entry.image for entry in written_accelerators(pipeline.spec) if entry.image}),
        # These are hashed only if they are set.
        *filter(None, (platform, shares_claims(pipeline.spec))),
    )
    served = observed.of_kind("ConfigMap", observed.served_revision) if observed.served_revision else []
    for config_map in served:
        if kube.annotation(config_map, names.FINGERPRINT) == fingerprint:
            stored = Settings.model_validate_json(config_map["data"][SETTINGS_FILE])
            return Revision(
                pipeline,
                id=kube.label(config_map, names.REVISION),
                fingerprint=fingerprint,
                graph=graph,
                settings=settings.model_copy(update={key: getattr(stored, key) for key in PINNED_SETTINGS}),
                has_bounded_gateway=kube.annotation(config_map, names.BOUNDED_GATEWAY) == "true",
            )
    revision_id = names.digest(fingerprint, settings.model_dump(mode="json", include=PINNED_SETTINGS))
    return Revision(pipeline, revision_id, fingerprint, graph, settings)


def sizing_hash(
    resolved: ResolvedPipeline, entry: Accelerator, group: stage_groups.StageGroup, runtime_fields: Set[str]
) -> str:
    """Return a hash that changes when a unit's pods on this accelerator must be replaced within a revision.

    `runtime_fields` names further fields of the spec that the runtime builds those pods from.
    """
    spec = resolved.spec
    stage_options = [spec.options(resolved.stages[stage_id].model_stage) for stage_id in group.stage_ids]
    return names.digest(
        _non_defaults(spec, {*_SIZING_FIELDS, *runtime_fields}),
        [_non_defaults(options, {"resources", "pod_template"}) for options in stage_options],
        _non_defaults(entry),
        _non_defaults(group.unit),
        group.devices,
    )


def shares_claims(spec: PipelineSpec) -> bool:
    """Return whether stages that share a device run in separate pods, with one ResourceClaim."""
    return spec.placement.layout == "SharedClaim"


def written_accelerators(spec: PipelineSpec) -> list[Accelerator]:
    """Return every accelerator entry in the manifest: the pipeline's, and then those of its stages."""
    return [*spec.placement.accelerators, *(entry for stage in spec.stages for entry in stage.accelerators)]


def _non_defaults(model: BaseModel, fields: set[str] | None = None) -> Json:
    return model.model_dump(mode="json", include=fields, exclude_defaults=True)
