"""A revision: the pods that may exchange data, with the installation's defaults as they were at the time.

Hashes cover what the user wrote, never what Omnistage builds from it, and skip fields left at their default.
So a release that adds a field, or builds pods differently, restarts no stage.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from pydantic import BaseModel

from omnistage_api import Json, wiring
from omnistage_api.resolution import stage_groups
from omnistage_api.resolved import ResolvedPipeline, resolve
from omnistage_api.v1alpha1.pipeline import Accelerator, OmniPipeline, PipelineSpec
from omnistage_operator import kube, names
from omnistage_operator.observed import ObservedState
from omnistage_operator.settings import Settings

SETTINGS_FILE = "settings.json"
# What the cluster's accelerators are is no property of a revision.
PINNED_SETTINGS = {"images", "stage_pod_template", "platform_pod_templates"}
# The version of a revision's ConfigMap, which is written into it for later releases to read.
FORMAT = 2


@dataclass(frozen=True)
class Revision:
    """One version of a pipeline's stage graph and images. Only pods of the same revision exchange data."""

    pipeline: OmniPipeline
    id: str
    fingerprint: str
    """The spec's share of the id."""
    graph: wiring.Graph
    settings: Settings
    has_bounded_gateway: bool = True
    """Whether its gateway's image keeps to a memory limit. That of release 0.1 does not."""

    @property
    def resolved(self) -> ResolvedPipeline:
        """The pipeline's spec with everything that follows from it."""
        return resolve(self.pipeline.spec)

    def name(self, *suffixes: str) -> str:
        return names.child(self.pipeline.metadata.name, *suffixes)

    def labels(self, component: str) -> dict[str, str]:
        own = {names.COMPONENT: component, names.REVISION: self.id}
        return names.labels(self.pipeline.metadata.name) | own

    @property
    def token_secret(self) -> str:
        # With the uid, a pipeline that is made again never meets its forerunner's Secret, which is doomed.
        return self.name("link", names.digest(self.pipeline.metadata.uid))


def target_revision(
    pipeline: OmniPipeline,
    groups: Sequence[tuple[int, ...]],
    platform: str | None,
    settings: Settings,
    observed: ObservedState,
) -> Revision:
    """The revision that the spec asks for. Until one has been ready, it follows the installation's values."""
    graph = resolve(pipeline.spec).graph
    fingerprint = names.digest(
        pipeline.metadata.uid,
        pipeline.metadata.annotations.get(names.RESTART),
        _written(graph),
        groups,
        _named_images(pipeline.spec),
        *filter(None, (platform, shares_claims(pipeline.spec))),
    )
    for record in observed.of_kind("ConfigMap", observed.served_revision) if observed.served_revision else ():
        if kube.annotation(record, names.FINGERPRINT) == fingerprint:
            stored = Settings.model_validate_json(record["data"][SETTINGS_FILE])
            then = settings.model_copy(update={key: getattr(stored, key) for key in PINNED_SETTINGS})
            is_bounded = kube.annotation(record, names.BOUNDED_GATEWAY) == "true"
            stored_id = kube.label(record, names.REVISION)
            return Revision(pipeline, stored_id, fingerprint, graph, then, is_bounded)
    id_ = names.digest(fingerprint, settings.model_dump(mode="json", include=PINNED_SETTINGS))
    return Revision(pipeline, id_, fingerprint, graph, settings)


def shares_claims(spec: PipelineSpec) -> bool:
    return spec.placement.layout == "SharedClaim"


def sizing_hash(
    resolved: ResolvedPipeline, entry: Accelerator, group: stage_groups.StageGroup, more: Set[str]
) -> str:
    """Changes when a unit's pods on this accelerator must be replaced, though the revision stays.

    `more` names further fields of the spec that the runtime builds those pods from.
    """
    spec = resolved.spec
    shared = {"pod_template", "model_cache", "hub_token_secret", "priority_class_name"}
    options = [spec.options(resolved.stages[stage_id].model_stage) for stage_id in group.stage_ids]
    return names.digest(
        _written(spec, {*shared, *more, "startup_timeout_seconds"}),
        [_written(each, {"resources", "pod_template"}) for each in options],
        _written(entry),
        _written(group.unit),
        group.devices,
    )


def _written(model: BaseModel, fields: set[str] | None = None) -> Json:
    return model.model_dump(mode="json", include=fields, exclude_defaults=True)


def _named_images(spec: PipelineSpec) -> list[str]:
    entries = [
        *spec.placement.accelerators,
        *(entry for stage in spec.stages for entry in stage.accelerators),
    ]
    return sorted({entry.image for entry in entries if entry.image})
