"""A victim's side of a preemption.

The victim first records the preemption in its status, and later reconciles act on that record. So it says who
preempted it before any pod goes, and a new leader finishes what another began. A pipeline that is preempted
whole starts again only when every stage fits. Its gateway stays, so that clients can fetch their videos from
the draining pods, and get a 503 afterwards.
"""

from omnistage_api.v1alpha1.status import Preemption
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.rollout.planner import Plan


def replicas_to_delete(record: Preemption | None, observed: ObservedState) -> dict[ObservedReplica, str]:
    """Return the preempted replicas that still run, each with the reason for deleting it."""
    if not record:
        return {}
    return dict.fromkeys(_still_running(record, observed), "it was preempted")


def next_record(plan: Plan, order: Preemption | None) -> Preemption | None:
    """Return `status.preemption` after the plan. `order` is a preemption that the scheduler asks for."""
    record = plan.specs.preemption
    if record and not _still_running(record, plan.observed):
        if not plan.actions.unplaced:
            record = None
        elif plan.actions.placed:
            record = record.model_copy(update={"scope": "Replicas"})
    if not record or not order:
        return record or order
    scope = "Pipeline" if "Pipeline" in (record.scope, order.scope) else "Replicas"
    unfinished = (replica.uid for replica in _still_running(record, plan.observed))
    return order.model_copy(update={"scope": scope, "replicas": sorted({*unfinished, *order.replicas})})


def _still_running(record: Preemption, observed: ObservedState) -> list[ObservedReplica]:
    running = (replica for replica in observed.replicas if replica.live or replica.broken)
    return [replica for replica in running if replica.uid in record.replicas]
