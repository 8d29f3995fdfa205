"""Occupants: the pods and ResourceClaims that take capacity on a node, with what preemption needs to know."""

from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_operator.capacity import usage
from omnistage_operator.capacity.usage import NamespacedName, Reservation

ObjectId: TypeAlias = tuple[str, str, str, str]
"""An object's kind, namespace, name and uid."""

_PERMANENT_OWNERS = ("DaemonSet", "Node")
# A pod sets its own grace period, and must not keep a higher priority waiting for as long as it likes.
_MAX_GRACE = timedelta(minutes=15)


class Occupant(NamedTuple):
    """A pod, or one of Omnistage's ResourceClaims, with its reservation."""

    reservation: Reservation
    owner: NamespacedName | None
    """The pipeline, for a stage pod or its claim."""
    priority: int | None = None
    """The pod's `spec.priority`, which the API server derives from its PriorityClass."""
    priority_class: str | None = None
    gone_by: datetime | None = None
    """If it is terminating, the end of its grace period, or of `_MAX_GRACE` if that is shorter."""
    is_permanent: bool = False
    """Whether it is a DaemonSet's pod or a static pod, which stays for as long as its node does."""


def object_id(body: Json) -> ObjectId:
    metadata = body["metadata"]
    return body["kind"], metadata.get("namespace", "default"), metadata["name"], metadata.get("uid", "")


def read_occupant(body: Json, reservation: Reservation) -> Occupant:
    """Return the occupant for a pod or a ResourceClaim that has this reservation."""
    metadata = body["metadata"]
    owners = metadata.get("ownerReferences") or ()
    return Occupant(
        reservation=reservation,
        owner=usage.owning_pipeline(body),
        priority=body["spec"].get("priority"),
        priority_class=body["spec"].get("priorityClassName"),
        gone_by=_gone_by(metadata),
        is_permanent=any(owner.get("kind") in _PERMANENT_OWNERS for owner in owners),
    )


def _gone_by(metadata: Json) -> datetime | None:
    if not metadata.get("deletionTimestamp"):
        return None
    grace = timedelta(seconds=metadata.get("deletionGracePeriodSeconds") or 0)
    return datetime.fromisoformat(str(metadata["deletionTimestamp"])) - grace + min(grace, _MAX_GRACE)
