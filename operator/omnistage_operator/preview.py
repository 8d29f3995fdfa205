"""What the operator would do with pipelines that it has not seen yet. `plan` and `render` print this."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.pipeline import OmniPipeline
from omnistage_operator import names, observed
from omnistage_operator.inventory import Inventory
from omnistage_operator.manifests import gateway, support
from omnistage_operator.observed import Observed, Pod
from omnistage_operator.planning import Planner
from omnistage_operator.settings import Settings


class Preview(NamedTuple):
    name: str
    stages: list[str]
    pods: list[Pod]
    """Those that have a node."""
    objects: list[Json]
    """All but the Secret with the pipeline's token, which only the operator should ever see."""
    reasons: list[str]
    warnings: list[str]
    wiring: list[str]

    @property
    def placed(self) -> bool:
        return not self.reasons

    @property
    def decisions(self) -> list[str]:
        return list(dict.fromkeys(pod.why for pod in self.pods))

    def title(self, pod: Pod) -> str:
        return "+".join(self.stages[stage_id] for stage_id in pod.stage_ids)

    def summary(self) -> Json:
        head = {"name": self.name, "placed": self.placed, "reasons": self.reasons, "warnings": self.warnings}
        pods = [_summary(pod) for pod in self.pods]
        return head | {"pods": pods, "decisions": self.decisions, "wiring": self.wiring}


def of(pipelines: Sequence[OmniPipeline], settings: Settings, room: Inventory) -> Iterator[Preview]:
    """Each is placed in what the ones before it left, and as though the pods that it has now were gone."""
    for pipeline in pipelines:
        plan = Planner(pipeline, settings, Observed(), {}, {}, datetime.now(UTC)).plan(room)
        revision, stages = plan.goal
        head = pipeline.metadata.name, [stage.model_stage for stage in revision.graph.stages]
        messages = [trouble.message for trouble in plan.troubles()]
        created = [body for launch in plan.step.launches for body in launch.objects]
        objects = [*support.objects(revision), *stages.values(), *created] if created else []
        if not plan.step.placed:
            yield Preview(*head, [], objects, messages, plan.warnings(), [])
            continue
        pods = [
            Pod(body) for body in created if body["kind"] == "Pod" and observed.annotation(body, names.NODE)
        ]
        warnings = [*plan.warnings(), *(f"A further replica must wait. {message}" for message in messages)]
        in_order = sorted(pods, key=lambda pod: pod.stage_ids)
        yield Preview(*head, in_order, [*objects, gateway.deployment(revision)], [], warnings, plan.changes())
        room = room.rebooking((pipeline.metadata.namespace, revision.name()), plan.step.holds)


def _summary(pod: Pod) -> Json:
    return {
        "stageIds": pod.stage_ids,
        "node": pod.node,
        "platform": pod.platform,
        "resource": pod.resource or None,
        "devices": pod.devices,
    }
