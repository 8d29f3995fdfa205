"""A typed view of one of Kueue's Workloads, and what its admission adds to the pods."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.podspec import common

PodSetId: TypeAlias = tuple[str, str]
"""The name of a Workload, and of one of its pod sets."""
Flavors: TypeAlias = Mapping[str, Json]
"""The `spec` of each ResourceFlavor, by name."""

NOT_EVALUATED = "PendingEvaluation"
"""The reason of `QuotaReserved` before Kueue has considered the Workload."""
_PREEMPTING = "Pending the preemption of"


class PodSetShape(NamedTuple):
    """What a pod set's quota is good for. Any pod with the same shape may use it."""

    digest: str
    """A hash of the pod's requests, its scheduling constraints and its accelerator entry."""
    resource: str
    """The extended resource of its devices, or empty if it needs none."""

    @classmethod
    def of(cls, pod_set: Json) -> "PodSetShape":
        template = pod_set["template"]
        return cls(kube.annotation(template, names.SHAPE), kube.annotation(template, names.RESOURCE))


class Workload:
    """One of a pipeline's Workloads. Each of its pod sets has one pod."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.name = kube.name_of(body)
        self.queue: str = body["spec"]["queueName"]
        self.is_active: bool = body["spec"].get("active", True)
        self.status: Json = body.get("status", {})
        self.is_evicted = self.has("Evicted")
        """Kueue keeps that condition until it reserves quota again."""
        self.is_over = self.has("Finished") or kube.is_terminating(body)
        self.is_admitted = self.has("Admitted") and not self.is_evicted and not self.is_over
        self.reclaimed = {entry["name"] for entry in self.status.get("reclaimablePods", [])}
        """The pod sets whose quota has been given back."""
        self.shapes = {
            pod_set["name"]: PodSetShape.of(pod_set)
            for pod_set in body["spec"]["podSets"]
            if pod_set["name"] not in self.reclaimed
        }
        """The other pod sets, by name."""

    @property
    def shape_counts(self) -> Counter[PodSetShape]:
        return Counter(self.shapes.values())

    @property
    def is_turned_down(self) -> bool:
        """Whether Kueue has found no quota for it, and is not preempting other Workloads for it."""
        reserved = kube.condition(self.body, "QuotaReserved")
        if reserved.get("status") != "False" or reserved["reason"] == NOT_EVALUATED:
            return False
        return _PREEMPTING not in reserved["message"]

    def has(self, condition: str) -> bool:
        """Return whether the condition is true."""
        return kube.condition(self.body, condition).get("status") == "True"

    def pod_layer(self, pod_set: str, flavors: Flavors) -> Json | None:
        """Return the layer that keeps a pod within its admission, or None if a flavor is not known."""
        assignments = self.status["admission"]["podSetAssignments"]
        assignment = next(found for found in assignments if found["name"] == pod_set)
        layers = []
        for name in sorted(set(assignment.get("flavors", {}).values())):
            if name not in flavors:
                return None
            layers.append(_layer(flavors[name] | {"nodeSelector": flavors[name].get("nodeLabels")}))
        if topology := assignment.get("topologyAssignment"):
            layers.append(_topology_layer(topology, self.name, pod_set))
        for check in self.status.get("admissionChecks", []):
            updates = check.get("podSetUpdates", [])
            layers += [_layer(update) for update in updates if update["name"] == pod_set]
        layers.append(_layer({"annotations": {names.POD_SET: f"{self.name}/{pod_set}"}}))
        return common.merge_layers(layers)


def of_pipeline(observed: ObservedState) -> list[Workload]:
    """Return the pipeline's Workloads, oldest first."""
    bodies = sorted(observed.of_kind("Workload"), key=lambda body: body["metadata"]["creationTimestamp"])
    return [Workload(body) for body in bodies]


def pod_sets_of(replicas: Sequence[ObservedReplica]) -> set[PodSetId]:
    """Return the pod sets that the replicas' pods were created for."""
    values = (kube.annotation(pod.body, names.POD_SET) for replica in replicas for pod in replica.pods)
    parts = (value.partition("/") for value in values if value)
    return {(workload, pod_set) for workload, _, pod_set in parts}


def _layer(additions: Json) -> Json:
    metadata = {key: additions.get(key) for key in ("labels", "annotations")}
    return {
        "metadata": metadata,
        "spec": {key: additions.get(key) for key in ("nodeSelector", "tolerations")},
    }


def _topology_layer(topology: Json, workload: str, pod_set: str) -> Json:
    """Return the layer for a topology assignment. For one pod, that has exactly one domain."""
    selector = {}
    for level, values in zip(topology["levels"], topology["slices"][0]["valuesPerLevel"], strict=True):
        if parts := values.get("individual"):
            selector[level] = parts.get("prefix", "") + parts["roots"][0] + parts.get("suffix", "")
        else:
            selector[level] = values["universal"]
    # Without these, Kueue would count the pod against its node twice, and would miss the node's failure.
    annotations = {
        f"{names.KUEUE}/podset-unconstrained-topology": "true",
        f"{names.KUEUE}/workload": workload,
    }
    return _layer(
        {"nodeSelector": selector, "labels": {f"{names.KUEUE}/podset": pod_set}, "annotations": annotations}
    )
