"""Describes what the scheduler would do to other workloads for a plan, and what a dry run cannot know."""

from collections.abc import Iterator
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.dry_run.predicted_cluster import PredictedCluster, key_of
from omnistage_operator.issues import join_words
from omnistage_operator.rollout.planner import Plan
from omnistage_operator.scheduling.nominations import Displacement

_SCOPES = {"Pipeline": "Pipeline", "Replica": "Replicas", "Pod": "Pod"}
_SUBJECTS = {
    "Move": "the replica {pod} of",
    "Replica": "the surplus replica {pod} of",
    "Pipeline": "the pipeline",
    "Pod": "the pod",
}


class Victim(NamedTuple):
    """A pipeline or another workload's pod, with its move or its eviction."""

    namespace: str
    name: str
    displacement: Displacement

    @property
    def is_moved(self) -> bool:
        return self.displacement.kind == "Move"

    @property
    def pods(self) -> list[str]:
        return sorted(name for _, (kind, _, name, _) in self.displacement.frees if kind == "Pod")

    @property
    def nodes(self) -> list[str]:
        return sorted({node for node, _ in self.displacement.frees})

    @property
    def destinations(self) -> list[str]:
        return sorted({reservation.node for reservation in self.displacement.destination})

    def sentence(self) -> str:
        displacement = self.displacement
        devices = "1 device" if displacement.devices == 1 else f"{displacement.devices} devices"
        subject = _SUBJECTS[displacement.kind].format(pod=min(self.pods, default=""))
        subject += f" {self.namespace}/{self.name} (priority {displacement.priority}, {devices})"
        if self.is_moved:
            return (
                f"It would move {subject} from {join_words(self.nodes)} to {join_words(self.destinations)}."
            )
        return f"It would preempt {subject} on {join_words(self.nodes)}."

    def summary(self) -> Json:
        """Return its entry in `moves` or `preempts` of `omnistage plan -o json`."""
        displacement = self.displacement
        entry = {
            "namespace": self.namespace,
            "name": self.name,
            "priority": displacement.priority,
            "devices": displacement.devices,
            "pods": self.pods,
        }
        if self.is_moved:
            return entry | {"from": self.nodes, "to": self.destinations}
        return entry | {"scope": _SCOPES[displacement.kind], "nodes": self.nodes}


def victim_of(displacement: Displacement, cluster: PredictedCluster) -> Victim:
    if displacement.pipeline:
        return Victim(displacement.pipeline[0], cluster.name_of(displacement.pipeline), displacement)
    ((_, (_, namespace, name, _)),) = displacement.frees
    return Victim(namespace, name, displacement)


def blocking_reservations(plan: Plan, cluster: PredictedCluster) -> Iterator[str]:
    """Yield a sentence for each other pipeline's reservation, in whose capacity the plan would fit."""
    key = key_of(plan.planner)
    others = {holder: nomination for holder, nomination in cluster.nominations.items() if holder != key}
    if not others:
        return
    actions = plan.planner.plan(cluster.inventory).actions
    wanted = {candidate.node for candidate in actions.candidates} if actions.placed else set()
    for holder, nomination in others.items():
        if nodes := sorted(wanted & nomination.nodes):
            yield f"Capacity on {join_words(nodes)} is reserved for {holder[0]}/{cluster.name_of(holder)}."


def unknowns(plan: Plan, cluster: PredictedCluster) -> Iterator[str]:
    """Yield what the snapshot lacks for a prediction of the moves and the preemptions for the plan."""
    class_name = min(filter(None, plan.desired.priority_classes), default=None)
    if class_name and not cluster.inventory.priority_classes:
        yield f"The PriorityClass {class_name} could not be read, so the pipeline is planned at priority 0."
    if set(cluster.incomplete_pipelines()) - {key_of(plan.planner)}:
        yield (
            "The OmniPipelines, OmniStages or ConfigMaps of other running pipelines could not be read, so no "
            "move of their replicas is predicted. The operator would move them if that frees the capacity."
        )
