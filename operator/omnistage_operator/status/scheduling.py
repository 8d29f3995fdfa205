"""The scheduler's part of the status: a waiting pipeline's place in the queue, and a victim's preemption.

No message names an object of another namespace.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from datetime import datetime

from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_api.v1alpha1.status import NodeReservation, Preemption, QueueStatus, Reason
from omnistage_operator import kube
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.issues import Issue, join_words
from omnistage_operator.placement import filters
from omnistage_operator.rollout.planner import Plan
from omnistage_operator.scheduling.decisions import Decision
from omnistage_operator.scheduling.nominations import Displacement, Nomination, Rank

_MAX_NODE_NAMES = 3


def queue_status(
    nomination: Nomination | None, position: int, before: QueueStatus | None, now: datetime
) -> QueueStatus:
    """Return `status.queue` for a pipeline that waits."""
    since = before.since if before else kube.timestamp(now)
    if nomination is None:
        message = "It waits for capacity. The conditions Placed and Degraded say what is missing."
        if position > 1:
            message += " Pipelines ahead of it in the queue are served first, and may have reserved capacity."
        return QueueStatus(position=position, since=since, waiting_for="Capacity", message=message)
    return QueueStatus(
        position=position,
        since=since,
        waiting_for=nomination.waiting_for,
        message=_waiting_message(nomination),
        reservations=_by_node(nomination.reservations),
        backfill_devices=nomination.backfill_devices,
    )


def recorded_nomination(queue: QueueStatus | None, rank: Rank) -> Nomination | None:
    """Return the nomination that a status records. Its victims are found again from its nodes."""
    if not queue or not queue.reservations:
        return None
    reservations = recorded_reservations(queue)
    return Nomination(rank, reservations, queue.waiting_for, backfill_devices=queue.backfill_devices)


def recorded_reservations(queue: QueueStatus) -> list[Reservation]:
    return [Reservation(entry.node, amounts.parse(entry.resources)) for entry in queue.reservations]


def with_nominations(obstacles: Sequence[Issue], decision: Decision[Plan]) -> list[Issue]:
    """Return a plan's obstacles, with what is freed for the pipeline and what is reserved for others."""
    issues = [*_own_nomination(decision.nomination), *obstacles]
    lacks_capacity = any(issue.reason == Reason.NO_ROOM for issue in obstacles)
    if lacks_capacity and (nodes := _usable_reserved_nodes(decision)):
        message = (
            f"Capacity on {_node_list(nodes)} is reserved for another pipeline, and does not count as free."
        )
        issues.append(Issue(Reason.NO_ROOM, message))
    return issues


def _usable_reserved_nodes(decision: Decision[Plan]) -> set[str]:
    """Return the nodes that are reserved for other pipelines, and that suit an unplaced unit."""
    plan = decision.attempt.result
    if not plan.demand or not decision.binding:
        return set()
    reserved = plan.inventory.restricted_to({node for other in decision.binding for node in other.nodes})
    return {
        candidate.node
        for gang in plan.demand.gangs
        for unit in gang.units
        for candidate in filters.feasible_candidates(unit, reserved, plan.demand.rejections)
    }


def _own_nomination(nomination: Nomination | None) -> list[Issue]:
    """Return an issue if other pods are being moved or stopped for the pipeline."""
    if not nomination or not nomination.is_firm:
        return []
    reason = Reason.DEFRAGMENTING if nomination.waiting_for == "Moves" else Reason.PREEMPTING
    return [Issue(reason, _waiting_message(nomination))]


def preemption(
    evictions: Sequence[Displacement], preemptor: OmniPipeline, victim_namespace: str, now: datetime
) -> Preemption:
    """Return `status.preemption` for the victim of these evictions."""
    metadata = preemptor.metadata
    who = f"The pipeline {metadata.name}"
    if metadata.namespace != victim_namespace:
        who = f"A pipeline of another namespace (UID {metadata.uid})"
    if preemptor.spec.priority_class_name:
        who += f", with the PriorityClass {preemptor.spec.priority_class_name},"
    replicas = [uid for eviction in evictions for uid in eviction.replicas]
    is_whole = any(eviction.kind == "Pipeline" for eviction in evictions)
    if is_whole:
        what = "this pipeline. It starts again when every stage fits."
    else:
        what = f"{len(replicas)} of this pipeline's replicas. Every stage keeps at least one."
    return Preemption(
        scope="Pipeline" if is_whole else "Replicas",
        message=f"{who} preempted {what} To prevent that, raise spec.priorityClassName.",
        time=kube.timestamp(now),
        replicas=replicas,
    )


def _node_list(node_names: Set[str]) -> str:
    nodes = sorted(node_names)
    if len(nodes) > _MAX_NODE_NAMES:
        nodes[_MAX_NODE_NAMES:] = [f"{len(nodes) - _MAX_NODE_NAMES} more nodes"]
    return join_words(nodes)


def _waiting_message(nomination: Nomination) -> str:
    reserved = f"Capacity on {_node_list(nomination.nodes)} is reserved for it."
    if nomination.waiting_for == "Moves":
        return f"{reserved} It starts when other pipelines' replicas have been moved from there."
    if nomination.waiting_for == "Preemption":
        return f"{reserved} It starts when the pods of lower priority that it preempts have drained."
    return f"{reserved} It starts when the pods that use this capacity have gone."


def _by_node(reservations: Sequence[Reservation]) -> list[NodeReservation]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for reservation in reservations:
        totals[reservation.node].update(reservation.amounts)
    return [
        NodeReservation(
            node=node,
            resources={
                name: amounts.format_exact(name, amount) for name, amount in sorted(total.items()) if amount
            },
        )
        for node, total in sorted(totals.items())
    ]
