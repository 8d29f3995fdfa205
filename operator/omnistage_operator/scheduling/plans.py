"""Connects scheduling to the rollout planner: decisions that return plans, and a plan's running replicas."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import datetime

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Preemption
from omnistage_operator.capacity import occupants, usage
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.priorities import PodPriority, PriorityClass
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.placement.scoring import Neighbour
from omnistage_operator.rollout import moves
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.scheduling import decisions
from omnistage_operator.scheduling.decisions import Attempt, Decision
from omnistage_operator.scheduling.running import Location, RunningPipeline, RunningReplica
from omnistage_operator.scheduling.state import Applicant, SchedulingState


def decide(
    state: SchedulingState, applicant: Applicant, inventory: Inventory, planner: Planner, now: datetime
) -> Decision[Plan]:
    """Return the decision for the pipeline that the planner plans."""
    specs = planner.specs
    applicant = applicant._replace(is_movable=specs.is_movable, is_victim=specs.preemption is not None)
    decision = decisions.decide(state, applicant, inventory, lambda free: _attempt(planner, free), now)
    plan = decision.attempt.result
    if plan.actions.has_unpinned_pods and decision.nomination and decision.nomination.is_firm:
        # kube-scheduler would choose victims of its own for unpinned pods, one pod at a time.
        without_new_nodes = dataclasses.replace(planner, may_provision=False)
        return decision._replace(attempt=_attempt(without_new_nodes, plan.inventory))
    return decision


def running_pipeline(
    plan: Plan, preemption: Preemption | None, unmovable: Set[str] = frozenset()
) -> RunningPipeline:
    """Return the pipeline's replicas after the plan. `unmovable` has the uids of those whose move failed."""
    observed = plan.observed
    deleted = {
        *plan.actions.delete,
        *(old for batch in plan.actions.active_batches for old in batch.replaces),
    }
    in_progress = [move for move in moves.in_progress(observed.replicas) if move.successor not in deleted]
    predecessors = {move.predecessor for move in in_progress}
    successors = {move.successor for move in in_progress}
    in_a_move = predecessors | successors
    may_move = moves.are_allowed(plan.specs)
    linked = not plan.desired.revision.resolved.runtime.runs_cells

    replicas = []
    for replica in observed.replicas:
        is_preempted = preemption is not None and replica.uid in preemption.replicas
        is_stopping = plan.specs.suspended or is_preempted or not replica.live or replica in deleted
        role = plan.desired.role_of(replica)
        is_steady = (
            plan.node_health.is_up(replica) and replica not in in_a_move and replica.uid not in unmovable
        )
        replicas.append(
            _of_pods(replica)._replace(
                is_leaving=is_stopping or replica in predecessors,
                successor_units=moves.successor_units(replica, role)
                if role and may_move and is_steady
                else (),
                neighbours=[Neighbour(part.stage_ids, part.node, linked) for part in replica.parts],
                moved_at=replica.created if replica.predecessor and replica.pods else None,
                moved_from=replica.moved_from,
                predecessor=replica.predecessor if replica in successors else None,
            )
        )
    priority = _highest_priority(observed, plan.inventory.priority_classes)
    return RunningPipeline(priority, replicas, plan.planner.rejections)


def of_pods(observed: ObservedState, classes: Mapping[str, PriorityClass]) -> RunningPipeline:
    """Return what a pipeline's pods alone say of it. A move needs its spec too, so no replica is movable."""
    replicas = list(map(_of_pods, observed.replicas))
    return RunningPipeline(_highest_priority(observed, classes), replicas, rejections={})


def _of_pods(replica: ObservedReplica) -> RunningReplica:
    return RunningReplica(
        uid=replica.uid,
        role=f"{replica.revision}/{replica.owner}",
        locations=_locations(replica),
        devices=sum(part.devices for part in replica.parts),
        is_ready=replica.ready,
        is_leaving=not replica.live,
    )


def _attempt(planner: Planner, inventory: Inventory) -> Attempt[Plan]:
    plan = planner.plan(inventory)
    return Attempt(plan, plan.actions.candidates, plan.demand)


def _locations(replica: ObservedReplica) -> list[Location]:
    locations = [(pod.node, occupants.object_id(pod.body)) for pod in replica.pods]
    for claim in replica.claims:
        if reservation := usage.claim_reservation(claim):
            locations.append((reservation.node, occupants.object_id(claim)))
    return locations


def _highest_priority(observed: ObservedState, classes: Mapping[str, PriorityClass]) -> int:
    return max((_priority(pod.body, classes) for pod in observed.pods if pod.live), default=0)


def _priority(pod: Json, classes: Mapping[str, PriorityClass]) -> int:
    spec = pod["spec"]
    return PodPriority(spec.get("priority"), spec.get("priorityClassName")).resolve(classes)
