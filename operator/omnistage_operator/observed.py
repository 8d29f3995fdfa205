"""The observed state: typed views of a pipeline's children, as the API server last returned them.

A replica is made of parts, and a part is made of pods. Usually a native replica is one part of one pod. A
cell has a part for each member, and the pods that share a ResourceClaim are one part.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_operator import names
from omnistage_operator.capacity import usage
from omnistage_operator.issues import Issue
from omnistage_operator.kube import annotation, condition, is_terminating, label, name_of

TERMINATION_MARGIN = timedelta(seconds=30)
"""How long a kubelet may take to report that a pod has ended, after its grace period."""


class GatewayHealth(NamedTuple):
    """The faults that a pipeline's gateway pods report.

    A gateway that the operator cannot reach reports no fault.
    """

    issues: tuple[Issue, ...] = ()
    outage: Issue | None = None
    """Set if no gateway would serve a request, even though the pods are ready."""
    connecting: bool = False
    """Whether a gateway has yet to connect to a stage that has only just turned ready."""
    token_mismatch: bool = False
    """Whether a gateway and a stage hold different pipeline tokens."""
    unauthorized: frozenset[str] = frozenset()
    """The uids of the pods whose service account token the API server rejects."""
    isolated: frozenset[str] = frozenset()
    """The uids of the ready pods that cannot reach a stage which another ready gateway does reach."""
    with_waiting_requests: frozenset[str] = frozenset()
    """The revisions whose gateway has a request waiting for a stage with no replica."""


class ObservedPod:
    """A stage pod or a gateway pod."""

    def __init__(self, body: Json) -> None:
        bound_node: str = body.get("spec", {}).get("nodeName", "")
        self.body = body
        self.name = name_of(body)
        self.uid = str(body["metadata"].get("uid", ""))
        self.revision = label(body, names.REVISION)
        self.stage = annotation(body, names.STAGE)
        """The name of the first stage in the pod."""
        self.sizing = annotation(body, names.SIZING)
        """The hash from `revisions.sizing_hash`."""
        self.why = annotation(body, names.WHY)
        """The sentences that explain its placement."""
        self.node = annotation(body, names.NODE) or bound_node
        """The node that it is pinned or bound to. Empty for an unpinned pod that is still Pending."""
        self.bound = bool(bound_node)
        self.platform = label(body, names.PLATFORM)
        self.resource = annotation(body, names.RESOURCE)
        """The extended resource or the DeviceClass of its devices."""
        self.devices = int(annotation(body, names.DEVICES) or 0)
        self.status: Json = body.get("status", {})
        self.terminating = is_terminating(body)
        self.ended = self.status.get("phase") in ("Succeeded", "Failed")
        self.live = not self.terminating and not self.ended
        self.ready = self.live and condition(body, "Ready").get("status") == "True"

    @property
    def stage_ids(self) -> list[int]:
        unit = json.loads(annotation(self.body, names.UNIT))
        return [stage["stage_id"] for stage in unit["stages"]]

    def is_draining(self, now: datetime) -> bool:
        """Return whether the pod is terminating, and may still be running.

        That ends `TERMINATION_MARGIN` after its grace period, because a pod on a lost node stays listed for
        ever.
        """
        if not self.terminating:
            return False
        end_of_grace_period = datetime.fromisoformat(self.body["metadata"]["deletionTimestamp"])
        return now - end_of_grace_period < TERMINATION_MARGIN

    @property
    def preemption(self) -> str | None:
        """kube-scheduler's message, if it is preempting this pod for a pod of higher priority."""
        target = condition(self.body, "DisruptionTarget")
        preempted = target.get("status") == "True" and target.get("reason") == "PreemptionByScheduler"
        return str(target.get("message", "")) if preempted and self.terminating else None

    @property
    def unschedulable(self) -> str | None:
        """kube-scheduler's message if it cannot bind this pod, and is not preempting other pods for it."""
        scheduled = condition(self.body, "PodScheduled")
        rejected = scheduled.get("reason") == "Unschedulable" and not self.status.get("nominatedNodeName")
        return str(scheduled.get("message", "")) if rejected else None


class ReplicaPart:
    """The pods of a replica that were placed as one: a single pod, or several that share a ResourceClaim."""

    def __init__(self, pods: Sequence[ObservedPod]) -> None:
        first = pods[0]
        self.pods = pods
        self.stage = first.stage
        self.sizing = first.sizing
        self.node = first.node
        self.platform = first.platform
        self.resource = first.resource
        self.devices = first.devices
        self.ready = all(pod.ready for pod in pods)

    @cached_property
    def stage_ids(self) -> list[int]:
        return [stage_id for pod in self.pods for stage_id in pod.stage_ids]


class ObservedReplica:
    """The pods and ResourceClaims that are created and deleted together. A cell's head is its first pod."""

    def __init__(self, name: str, pods: Sequence[ObservedPod], claims: Sequence[Json] = ()) -> None:
        self.name = name
        self.claims = claims
        self.pods = sorted(pods, key=lambda pod: (int(annotation(pod.body, names.INDEX) or 0), pod.name))
        # If only claims are left, they have the same labels and annotations as the pods had.
        first = self.pods[0] if pods else ObservedPod(claims[0])
        self.uid = first.uid
        self.revision = first.revision
        self.owner = label(first.body, names.STAGE)
        """The name of its OmniStage."""
        self.replaces = annotation(first.body, names.REPLACES).split()
        """The uids of the replicas that were to be deleted to free capacity for it."""
        self.predecessor = annotation(first.body, names.PREDECESSOR)
        """If a move created it, the uid of the replica that was moved."""
        self.moved_from = annotation(first.body, names.MOVED_FROM).split()
        """The nodes that the move left."""
        self.creation_order = str(first.body["metadata"].get("creationTimestamp")), len(name), name
        """A sort key that puts the oldest replica first."""
        member_count = int(annotation(first.body, names.MEMBERS) or 1)
        self.live = sum(pod.live for pod in pods) == member_count
        """Whether all of its pods exist, and none is terminating or has ended."""
        self.ready = self.live and all(pod.ready for pod in pods)
        self.broken = not self.live and any(pod.live for pod in pods)
        """Whether only some of its pods are live."""
        self.placed = all(pod.node for pod in pods)
        """Whether each of its pods is pinned or bound to a node."""
        by_part = itertools.groupby(self.pods, lambda pod: annotation(pod.body, names.PART))
        self.parts = [ReplicaPart(list(part_pods)) for _, part_pods in by_part]

    @classmethod
    def of(cls, objects: Sequence[Json]) -> "ObservedReplica":
        """Return the one replica that these pods and claims make up."""
        (replica,) = ObservedState(objects).replicas
        return replica

    @cached_property
    def reservations(self) -> list[usage.Reservation]:
        """The capacity that it takes on nodes."""
        reservations = [
            *(usage.pod_reservation(pod.body) for pod in self.pods),
            *map(usage.claim_reservation, self.claims),
        ]
        return [reservation for reservation in reservations if reservation and reservation.node]

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.pods[0].body["metadata"]["creationTimestamp"])

    @property
    def bound_at(self) -> datetime | None:
        """When the first of its pods was bound to a node."""
        conditions = (condition(pod.body, "PodScheduled") for pod in self.pods)
        times = (found["lastTransitionTime"] for found in conditions if found.get("status") == "True")
        return min(map(datetime.fromisoformat, times), default=None)

    def is_present(self, now: datetime) -> bool:
        """Return whether any of its pods is live or still draining."""
        return any(pod.live or pod.is_draining(now) for pod in self.pods)


@dataclass(frozen=True)
class ObservedState:
    """The children of one pipeline at one moment."""

    children: Sequence[Json] = ()
    served_revision: str | None = None
    """The revision that last became ready, and took over from the one before."""
    failure_events: Mapping[str, Json] = field(default_factory=dict)
    """By pod uid, the event that says why its sandbox or one of its volumes has failed."""
    other_policies: Sequence[Json] = ()
    """The namespace's NetworkPolicies that Omnistage did not create."""
    gateway_health: GatewayHealth = field(default_factory=GatewayHealth)
    """What the gateways have reported about themselves."""

    def of_kind(self, kind: str, revision: str | None = None) -> list[Json]:
        """Return the children of one kind, sorted by name. If a revision is given, return only its own."""
        bodies = [body for body in self.children if body["kind"] == kind]
        if revision is not None:
            bodies = [body for body in bodies if label(body, names.REVISION) == revision]
        return sorted(bodies, key=name_of)

    def find(self, kind: str, name: str) -> Json | None:
        return next((body for body in self.children if body["kind"] == kind and name_of(body) == name), None)

    @cached_property
    def pods(self) -> list[ObservedPod]:
        """The stage pods."""
        return self._pods_of("stage")

    @cached_property
    def gateway_pods(self) -> list[ObservedPod]:
        return self._pods_of("gateway")

    @cached_property
    def replicas(self) -> list[ObservedReplica]:
        """The stage pods and ResourceClaims of every revision, grouped into replicas."""
        pods: dict[str, list[ObservedPod]] = defaultdict(list)
        claims: dict[str, list[Json]] = defaultdict(list)
        for claim in self.of_kind("ResourceClaim"):
            claims[annotation(claim, names.REPLICA) or name_of(claim)].append(claim)
        for pod in self.pods:
            pods[annotation(pod.body, names.REPLICA) or pod.name].append(pod)
        replica_names = dict.fromkeys([*claims, *pods])
        return [ObservedReplica(name, pods[name], claims[name]) for name in replica_names]

    @property
    def live_deployments(self) -> list[Json]:
        """The gateway Deployments that are not terminating."""
        return [body for body in self.of_kind("Deployment") if not is_terminating(body)]

    def live_gateway_pods(self, revision: str) -> list[ObservedPod]:
        return [pod for pod in self.gateway_pods if pod.live and pod.revision == revision]

    def has_ready_gateway(self, revision: str | None) -> bool:
        return any(pod.ready and pod.revision == revision for pod in self.gateway_pods)

    def has_active_gateway(self, revision: str | None) -> bool:
        """Return whether a gateway of the revision may be sending requests: it is ready or draining."""
        return any((pod.ready or pod.terminating) and pod.revision == revision for pod in self.gateway_pods)

    def is_available(self, revision: str | None) -> bool:
        """Return whether the revision's gateway, and a replica of each of its stages, are ready."""
        return self.has_ready_gateway(revision) and self.stages_ready(revision)

    def stages_ready(self, revision: str | None, assumed_ready: Iterable[int] = ()) -> bool:
        """Return whether each stage of the revision has a ready replica, or is in `assumed_ready`."""
        if not revision:
            return False
        ready_ids = set(assumed_ready)
        for replica in self.replicas:
            if replica.ready and replica.revision == revision:
                ready_ids.update(stage_id for pod in replica.pods for stage_id in pod.stage_ids)
        graphs = (json.loads(body["data"][wiring.GRAPH_FILE]) for body in self.of_kind("ConfigMap", revision))
        return any(len(graph["stages"]) == len(ready_ids) for graph in graphs)

    def _pods_of(self, component: str) -> list[ObservedPod]:
        pods = self.of_kind("Pod")
        return [ObservedPod(body) for body in pods if label(body, names.COMPONENT) == component]
