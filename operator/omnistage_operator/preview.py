"""What the operator would do with pipelines that it has not seen yet. `plan` and `render` print this."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api import Json, platforms, resolve
from omnistage_api.pipeline import OmniPipeline, PipelineSpec
from omnistage_operator import inventory, observed, revisions, rollout, units
from omnistage_operator.manifests import gateway, support
from omnistage_operator.observed import Observed, Pod
from omnistage_operator.settings import Settings
from omnistage_operator.snapshots import Snapshot


class Preview(NamedTuple):
    name: str
    pods: list[Pod]
    objects: list[Json]
    """All but the Secret with the pipeline's token, which only the operator should ever see."""
    reasons: list[str]
    warnings: list[str]

    @property
    def placed(self) -> bool:
        return not self.reasons

    def summary(self) -> Json:
        head = {"name": self.name, "placed": self.placed, "reasons": self.reasons, "warnings": self.warnings}
        return head | {"pods": [_summary(pod) for pod in self.pods]}


def of(pipelines: Sequence[OmniPipeline], settings: Settings, cluster: Snapshot) -> Iterator[Preview]:
    """Each is placed in what the ones before it left, and as though the pods that it has now were gone."""
    holds = cluster.holds
    for pipeline in pipelines:
        revision = revisions.target(pipeline, settings, Observed())
        stages = {unit: support.stage(revision, unit) for unit in units.of(revision)}
        others = [hold for hold in holds if hold.pipeline != (pipeline.metadata.namespace, revision.name())]
        step = rollout.next_step(
            revision, stages, Observed(), inventory.Inventory.of(cluster.nodes, others), {}
        )
        messages = [trouble.message for trouble in step.troubles]
        if not step.placed:
            yield Preview(pipeline.metadata.name, [], [], messages, [])
            continue
        pods = sorted(map(Pod, (*step.together, *step.further)), key=lambda pod: pod.stage_ids)
        holds = others + observed.holds(pods)
        objects = [*support.objects(revision), *stages.values(), *(pod.body for pod in pods)]
        warnings = [f"A further replica must wait. {message}" for message in messages]
        warnings += dict.fromkeys(_untuned(pipeline.spec, pods))
        yield Preview(pipeline.metadata.name, pods, [*objects, gateway.deployment(revision)], [], warnings)


def _untuned(spec: PipelineSpec, pods: list[Pod]) -> Iterator[str]:
    for pod in pods:
        chosen = units.named_accelerators(spec, pod.stage_ids[0]) or resolve.is_cpu_stage(
            spec, pod.stage_ids[0]
        )
        if not chosen and pod.platform not in units.tuned_platforms(spec):
            yield f"The stage {pod.stage} would run on {pod.platform}, for which spec.deploy has no overlay."


def _summary(pod: Pod) -> Json:
    resources = platforms.DEVICE_RESOURCES & inventory.demand(pod.body["spec"]).keys()
    return {
        "stageIds": pod.stage_ids,
        "node": pod.node,
        "platform": pod.platform,
        "resource": min(resources, default=None),
        "devices": pod.devices,
    }
