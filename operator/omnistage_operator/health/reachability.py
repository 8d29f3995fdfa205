"""Compares the stages that each gateway reports it can reach with the pods that are ready.

A gateway learns of a pod a moment after the operator does. So a difference counts as a fault only once it has
lasted for `GRACE_SECONDS`. Until then, the difference can keep `Ready` from becoming true, but never makes it
false. All the times come from the gateways and the pods, so a new leader comes to the same result.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from omnistage_api.contract.load import DiscoveryFault, Reachability, StageFault, UnreachableStage
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube
from omnistage_operator.issues import Issue
from omnistage_operator.observed import GatewayHealth, ObservedPod, ObservedReplica, ObservedState

GRACE_SECONDS = 5

_CONNECTING = Issue(Reason.STARTING, "The pods are ready, and the gateway is connecting to them.")
_STAGE_FAULTS: dict[StageFault, str] = {
    "not_listed": "the EndpointSlices that it knows list none. Check those of the headless Service.",
    "no_connection": "its connections fail. Check the NetworkPolicies and the network between their nodes.",
    "token_mismatch": "they hold different pipeline tokens. The operator is having the kubelets update them.",
}
_DISCOVERY_FAULTS: dict[DiscoveryFault, str] = {
    "unauthorized": "the API server rejects its service account token. The operator is replacing the pod.",
    "forbidden": "it lacks the permission. Check its RoleBinding, and the ClusterRole omnistage-gateway.",
    "no_response": "its calls to the API server fail. Check that it may connect there, and see its log.",
}


class GatewayReport(NamedTuple):
    """A gateway's response, and the time at which it was asked."""

    reachability: Reachability
    time: datetime
    is_waiting: bool = False
    """Whether the gateway has a request for a stage with no replica."""


@dataclass
class _GatewayState:
    """One gateway pod's report, without the stages that have no ready replica to reach."""

    pod: ObservedPod
    discovery: DiscoveryFault | None = None
    unreachable: dict[str, StageFault] = field(default_factory=dict)
    """By the name of the OmniStage."""
    connecting: bool = False
    """Whether a stage with a ready replica has been unreachable for less than the grace period."""
    lacks_stage: bool = False
    """Whether any stage is out of its reach, including one that is scaled to zero."""

    @property
    def is_down(self) -> bool:
        """Whether the gateway cannot serve.

        If its discovery has failed and a stage is scaled to zero, it would not find the pod that a request
        starts.
        """
        return bool(self.unreachable or (self.discovery and self.lacks_stage))

    def issues(self) -> Iterator[Issue]:
        subject = f"The gateway {self.pod.name}"
        if self.discovery:
            cause = _DISCOVERY_FAULTS[self.discovery]
            yield Issue(Reason.DISCOVERY_FAILED, f"{subject} cannot watch EndpointSlices: {cause}")
        for stage, fault in self.unreachable.items():
            if fault != "not_listed" or not self.discovery:
                message = f"{subject} cannot reach any ready replica of {stage}: {_STAGE_FAULTS[fault]}"
                yield Issue(Reason.STAGE_UNREACHABLE, message)


def assess(observed: ObservedState, reports: Mapping[str, GatewayReport], was_ready: bool) -> GatewayHealth:
    """Return the health of the gateways, given their reports by pod uid and the last `Ready` condition."""
    reporting = [pod for pod in observed.gateway_pods if pod.live and pod.uid in reports]
    gateways = [_compare(pod, reports[pod.uid], observed) for pod in reporting]
    return GatewayHealth(
        issues=tuple(issue for gateway in gateways for issue in gateway.issues()),
        outage=_outage(gateways, observed, was_ready),
        connecting=any(gateway.connecting for gateway in gateways),
        token_mismatch=any("token_mismatch" in gateway.unreachable.values() for gateway in gateways),
        unauthorized=frozenset(
            gateway.pod.uid for gateway in gateways if gateway.discovery == "unauthorized"
        ),
        isolated=frozenset(gateway.pod.uid for gateway in gateways if _is_isolated(gateway, gateways)),
        with_waiting_requests=frozenset(pod.revision for pod in reporting if reports[pod.uid].is_waiting),
    )


def _compare(pod: ObservedPod, report: GatewayReport, observed: ObservedState) -> _GatewayState:
    gateway = _GatewayState(pod, lacks_stage=bool(report.reachability.unreachable))
    failure = report.reachability.discovery
    if failure and failure.seconds >= GRACE_SECONDS:
        gateway.discovery = failure.fault
    for stage in report.reachability.unreachable:
        replicas = _ready_replicas(stage, pod.revision, observed)
        if not replicas:
            continue
        ready_seconds = max(_seconds_ready(replica, report.time) for replica in replicas)
        if stage.seconds >= GRACE_SECONDS and ready_seconds >= GRACE_SECONDS:
            gateway.unreachable[replicas[0].owner] = stage.fault
        else:
            gateway.connecting = True
    return gateway


def _ready_replicas(stage: UnreachableStage, revision: str, observed: ObservedState) -> list[ObservedReplica]:
    ready = (replica for replica in observed.replicas if replica.ready and replica.revision == revision)
    return [replica for replica in ready if any(stage.stage_id in part.stage_ids for part in replica.parts)]


def _seconds_ready(replica: ObservedReplica, now: datetime) -> float:
    times = (kube.condition(pod.body, "Ready").get("lastTransitionTime") for pod in replica.pods)
    since = max(map(datetime.fromisoformat, filter(None, times)), default=replica.created)
    return (now - since).total_seconds()


def _outage(gateways: list[_GatewayState], observed: ObservedState, was_ready: bool) -> Issue | None:
    """Return the cause, if every gateway that could make the pipeline `Ready` says that it cannot serve."""
    failing = {
        gateway.pod.uid: gateway
        for gateway in gateways
        if gateway.is_down or (gateway.connecting and not was_ready)
    }
    if not failing:
        return None
    ready = [pod for pod in observed.gateway_pods if pod.ready]
    # While a stage is scaled to zero, no revision has all of its stages.
    candidates = [pod for pod in ready if observed.stages_ready(pod.revision)] or ready
    if not candidates or any(pod.uid not in failing for pod in candidates):
        return None
    causes = (issue for pod in candidates for issue in failing[pod.uid].issues())
    return next(causes, _CONNECTING)


def _is_isolated(gateway: _GatewayState, gateways: list[_GatewayState]) -> bool:
    """Return whether the gateway cannot reach a stage, while another of its revision reaches all of them.

    A token mismatch does not count, because this gateway may be the one that has the new token.
    """
    if not gateway.pod.ready or set(gateway.unreachable.values()) <= {"token_mismatch"}:
        return False
    siblings = (other for other in gateways if other.pod.ready and other.pod.revision == gateway.pod.revision)
    return any(not sibling.lacks_stage and not sibling.discovery for sibling in siblings)
