"""A pipeline's children as the API server last gave them, with names for the parts that decisions read."""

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


class GatewayHealth(NamedTuple):
    """The faults of a pipeline's gateway pods. A gateway that the operator cannot ask has none."""

    issues: tuple[Issue, ...] = ()
    outage: Issue | None = None
    """Set if no gateway would serve a request, even though the pods are ready."""
    connecting: bool = False
    """Whether a gateway has yet to connect to a stage that has only just turned ready."""
    token_mismatch: bool = False
    """Whether a gateway and a stage hold different link tokens."""
    unauthorized: frozenset[str] = frozenset()
    """The uids of the pods whose service account token the API server rejects."""
    isolated: frozenset[str] = frozenset()
    """The uids of the ready pods that cannot reach a stage which another ready gateway does reach."""
    awaited: frozenset[str] = frozenset()
    """The revisions whose gateway has a request for a stage with no replica."""


# How long a kubelet may take to report that a pod has ended, after its grace period.
TERMINATION_MARGIN = timedelta(seconds=30)


class ObservedPod:
    """A stage pod or a gateway pod."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.name, self.uid = name_of(body), str(body["metadata"].get("uid", ""))
        self.revision, self.stage = label(body, names.REVISION), annotation(body, names.STAGE)
        self.sizing, self.why = annotation(body, names.SIZING), annotation(body, names.WHY)
        self.node: str = annotation(body, names.NODE) or body.get("spec", {}).get("nodeName", "")
        self.bound = bool(body.get("spec", {}).get("nodeName"))
        self.resource = annotation(body, names.RESOURCE)
        self.platform, self.devices = label(body, names.PLATFORM), int(annotation(body, names.DEVICES) or 0)
        self.status: Json = body.get("status", {})
        self.terminating = is_terminating(body)
        self.ended = self.status.get("phase") in ("Succeeded", "Failed")
        self.live = not self.terminating and not self.ended
        self.ready = self.live and condition(body, "Ready").get("status") == "True"

    @property
    def stage_ids(self) -> list[int]:
        return [stage["stage_id"] for stage in json.loads(annotation(self.body, names.UNIT))["stages"]]

    def is_draining(self, now: datetime) -> bool:
        """Whether it is leaving in good order. On a lost node, a deleted pod stays in sight for ever."""
        return (
            self.terminating
            and now - datetime.fromisoformat(self.body["metadata"]["deletionTimestamp"]) < TERMINATION_MARGIN
        )

    @property
    def preemption(self) -> str | None:
        """The scheduler's message, if it is deleting this pod for one of a higher priority."""
        target = condition(self.body, "DisruptionTarget")
        preempted = target.get("status") == "True" and target.get("reason") == "PreemptionByScheduler"
        return str(target.get("message", "")) if preempted and self.terminating else None

    @property
    def unschedulable(self) -> str | None:
        """The scheduler's complaint, unless it is evicting other pods to make room for this one."""
        verdict = condition(self.body, "PodScheduled")
        refused = verdict.get("reason") == "Unschedulable" and not self.status.get("nominatedNodeName")
        return str(verdict.get("message", "")) if refused else None


class ReplicaPart:
    """The pods of a replica that were placed as one: a single pod, or several that share a ResourceClaim."""

    def __init__(self, pods: Sequence[ObservedPod]) -> None:
        self.pods, lead = pods, pods[0]
        self.stage, self.sizing, self.node = lead.stage, lead.sizing, lead.node
        self.platform, self.resource, self.devices = lead.platform, lead.resource, lead.devices
        self.ready = all(pod.ready for pod in pods)

    @cached_property
    def stage_ids(self) -> list[int]:
        return [stage_id for pod in self.pods for stage_id in pod.stage_ids]


class ObservedReplica:
    """Pods and claims that come and go together: one part, or all those of a cell, with its head first."""

    def __init__(self, name: str, pods: Sequence[ObservedPod], claims: Sequence[Json] = ()) -> None:
        self.name, self.claims = name, claims
        self.pods = sorted(pods, key=lambda pod: (int(annotation(pod.body, names.INDEX) or 0), pod.name))
        lead = self.pods[0] if pods else ObservedPod(claims[0])
        self.revision, self.owner = lead.revision, label(lead.body, names.STAGE)
        self.uid, self.replaces = lead.uid, annotation(lead.body, names.REPLACES).split()
        self.age = str(lead.body["metadata"].get("creationTimestamp")), len(name), name
        """The oldest sorts first."""
        self.live = sum(pod.live for pod in pods) == int(annotation(lead.body, names.MEMBERS) or 1)
        self.ready = self.live and all(pod.ready for pod in pods)
        self.broken = not self.live and any(pod.live for pod in pods)
        self.placed = all(pod.node for pod in pods)
        together = itertools.groupby(self.pods, lambda pod: annotation(pod.body, names.PART))
        self.parts = [ReplicaPart(list(members)) for _, members in together]

    @classmethod
    def of(cls, objects: Sequence[Json]) -> "ObservedReplica":
        (replica,) = ObservedState(objects).replicas
        return replica

    @cached_property
    def reservations(self) -> list[usage.Reservation]:
        found = [
            *(usage.pod_reservation(pod.body) for pod in self.pods),
            *map(usage.claim_reservation, self.claims),
        ]
        return [hold for hold in found if hold and hold.node]

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.pods[0].body["metadata"]["creationTimestamp"])

    @property
    def bound_at(self) -> datetime | None:
        """When the first of its pods got a node."""
        verdicts = (condition(pod.body, "PodScheduled") for pod in self.pods)
        times = (each["lastTransitionTime"] for each in verdicts if each.get("status") == "True")
        return min(map(datetime.fromisoformat, times), default=None)


@dataclass(frozen=True)
class ObservedState:
    """The children of one pipeline at one moment."""

    children: Sequence[Json] = ()
    served_revision: str | None = None
    """The revision that last became ready, and took over from the one before."""
    failure_events: Mapping[str, Json] = field(default_factory=dict)
    """By pod uid, the event that says why its sandbox or one of its volumes has failed."""
    other_policies: Sequence[Json] = ()
    """The namespace's NetworkPolicies that Omnistage did not make."""
    gateway_health: GatewayHealth = field(default_factory=GatewayHealth)
    """What the gateways have reported about themselves."""

    def of_kind(self, kind: str, revision: str | None = None) -> list[Json]:
        found = (body for body in self.children if body["kind"] == kind)
        return sorted((b for b in found if revision in (None, label(b, names.REVISION))), key=name_of)

    def find(self, kind: str, name: str) -> Json | None:
        return next((body for body in self.children if (body["kind"], name_of(body)) == (kind, name)), None)

    @cached_property
    def pods(self) -> list[ObservedPod]:
        """The stage pods."""
        return [ObservedPod(body) for body in self.of_kind("Pod") if label(body, names.COMPONENT) == "stage"]

    @cached_property
    def replicas(self) -> list[ObservedReplica]:
        pods: dict[str, list[ObservedPod]] = defaultdict(list)
        claims: dict[str, list[Json]] = defaultdict(list)
        for claim in self.of_kind("ResourceClaim"):
            claims[annotation(claim, names.REPLICA) or name_of(claim)].append(claim)
        for pod in self.pods:
            pods[annotation(pod.body, names.REPLICA) or pod.name].append(pod)
        return [ObservedReplica(name, pods[name], claims[name]) for name in [*(claims | pods)]]

    @cached_property
    def gateway_pods(self) -> list[ObservedPod]:
        return [
            ObservedPod(body) for body in self.of_kind("Pod") if label(body, names.COMPONENT) == "gateway"
        ]

    def has_ready_gateway(self, revision: str | None) -> bool:
        return any(pod.ready and pod.revision == revision for pod in self.gateway_pods)

    def has_active_gateway(self, revision: str | None) -> bool:
        """Whether a gateway may be sending requests to its stages, if only while it drains."""
        return any((pod.ready or pod.terminating) and pod.revision == revision for pod in self.gateway_pods)

    def is_available(self, revision: str | None) -> bool:
        """Whether the revision can serve every route: its gateway, and a replica of each stage, are ready."""
        return self.has_ready_gateway(revision) and self.stages_ready(revision)

    def stages_ready(self, revision: str | None, excused: Iterable[int] = ()) -> bool:
        """Whether each of its stages has a ready replica, but for those of these roles."""
        ready = (each for each in self.replicas if each.ready and each.revision == revision)
        up = {stage_id for each in ready for pod in each.pods for stage_id in pod.stage_ids}
        up |= set(excused)
        records = self.of_kind("ConfigMap", revision) if revision else []
        return any(len(json.loads(each["data"][wiring.GRAPH_FILE])["stages"]) == len(up) for each in records)
