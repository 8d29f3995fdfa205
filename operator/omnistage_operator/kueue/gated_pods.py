"""Ends the reservations of pods that Kueue's own webhook holds back, in a pipeline with no queue label.

Such a pod is pinned to a node before it has quota, and may wait for days. It keeps its place in Kueue's
queue, but after a short time other pipelines may take its devices. If they have, it is placed again once
Kueue has admitted it and kube-scheduler has rejected it.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.capacity import usage
from omnistage_operator.observed import ObservedState

RESERVED_FOR = timedelta(minutes=1)
"""Kueue admits a pod within seconds if there is quota."""


def overdue(observed: ObservedState, now: datetime) -> Iterator[Json]:
    """Yield the pods and the ResourceClaims that should get the annotation `names.UNRESERVED`."""
    for replica in observed.replicas:
        gated = [pod.body for pod in replica.pods if pod.live and usage.is_gated_by_kueue(pod.body)]
        if gated and now - replica.created >= RESERVED_FOR:
            yield from (
                body for body in (*gated, *replica.claims) if not kube.annotation(body, names.UNRESERVED)
            )
