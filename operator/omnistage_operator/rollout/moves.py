"""Moves a replica to other nodes, when the scheduler asks for that.

A successor is created first, with the uid of its predecessor in an annotation. The predecessor is deleted
when the successor is ready. Until then the two count as one replica. So a move that has begun needs no
memory, and a new leader finishes it.
"""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Set
from datetime import timedelta
from typing import NamedTuple

from omnistage_operator import kube, names
from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.issues import join_words
from omnistage_operator.observed import ObservedReplica
from omnistage_operator.placement import step_budget
from omnistage_operator.podspec import common
from omnistage_operator.rollout.actions import ReplicaBatch
from omnistage_operator.rollout.builder import ActionsBuilder
from omnistage_operator.rollout.effective_specs import EffectiveSpecs

MOVED = "it was moved, and its successor is ready"
"""The reason for deleting a predecessor."""

MAX_DURATION = timedelta(minutes=30)
"""Another pipeline waits for a move, so a pipeline's own progress deadline cannot prolong it beyond this."""


class Move(NamedTuple):
    """A move that has begun."""

    predecessor: ObservedReplica
    successor: ObservedReplica

    def explanation(self) -> str:
        """Return where to and why, as the words that follow "moved"."""
        old, new = (join_words(sorted({part.node for part in replica.parts})) for replica in self)
        return (
            f"from {old} to {new}, so that a waiting pipeline fits. To prevent moves, set "
            "spec.placement.movable: false."
        )


def in_progress(replicas: Iterable[ObservedReplica]) -> list[Move]:
    live = {replica.uid: replica for replica in replicas if replica.live}
    successors = (replica for replica in live.values() if replica.predecessor)
    return [Move(live[replica.predecessor], replica) for replica in successors if replica.predecessor in live]


def are_allowed(specs: EffectiveSpecs) -> bool:
    """Return whether a move may begin. None does while the spec is invalid or is being rolled out."""
    is_steady = not (specs.is_rolling_out or specs.problems or specs.suspended)
    return is_steady and specs.is_movable


def successor_units(replica: ObservedReplica, role: Role) -> list[PlacementUnit]:
    """Return the units of an up-to-date replica, each limited to the vendor that it runs on."""
    units = []
    for part, unit, _ in role.current_parts(replica):
        options = tuple(option for option in unit.options if option.entry.platform == part.platform)
        units.append(unit if options == unit.options else dataclasses.replace(unit, options=options))
    return units


def finish(builder: ActionsBuilder, desired: DesiredState, retaining: Set[str]) -> None:
    """Delete each predecessor whose successor is ready, and abandon the moves that have failed.

    A predecessor whose uid is in `retaining` has work that a drain would lose, so it stays.
    """
    actions = builder.actions
    node_health = builder.node_health
    for predecessor, successor in in_progress(builder.observed.replicas):
        if predecessor in actions.delete:
            continue
        deadline = min(timedelta(seconds=desired.deadline_seconds), MAX_DURATION)
        is_usable = successor not in actions.delete and not node_health.must_move(successor)
        if is_usable and node_health.is_up(successor) and predecessor.uid not in retaining:
            actions.delete[predecessor] = MOVED
        elif not is_usable or node_health.now - successor.created >= deadline:
            actions.delete.setdefault(successor, f"the move of {predecessor.name} was abandoned")
            actions.failed_moves.add(predecessor.uid)


def start(
    builder: ActionsBuilder,
    desired: DesiredState,
    destinations: Mapping[str, Collection[str]],
    retaining: Set[str],
) -> None:
    """Plan a successor for each replica that has `destinations`, which are nodes by the replica's uid."""
    moving = {move.predecessor for move in in_progress(builder.observed.replicas)}
    for replica in builder.surviving_replicas():
        if replica.uid not in destinations or replica in moving:
            continue
        batch = None
        if replica.uid not in retaining:
            batch = _successor(builder, desired, replica, destinations[replica.uid])
        if batch and not batch.paused:
            builder.actions.batches.append(batch)
        else:
            builder.actions.failed_moves.add(replica.uid)


def _successor(
    builder: ActionsBuilder, desired: DesiredState, replica: ObservedReplica, nodes: Collection[str]
) -> ReplicaBatch | None:
    role = desired.role_of(replica)
    if role is None:
        return None
    units = successor_units(replica, role)
    try:
        batch = builder.place(desired.revision, [role], units, builder.observed.replicas, nodes=nodes)
    except step_budget.StepLimitError:
        return None
    if batch is None:
        return None
    (successor,) = batch.new_replicas
    old_nodes = {part.node for part in replica.parts} - set(nodes)
    annotations = {names.PREDECESSOR: replica.uid, names.MOVED_FROM: " ".join(sorted(old_nodes))}
    moved = f"This replica was moved {Move(replica, successor.replica).explanation()}"
    objects = []
    for body in successor.objects:
        why = {names.WHY: f"{kube.annotation(body, names.WHY)} {moved}"} if body["kind"] == "Pod" else {}
        objects.append(common.merge_layers([body, {"metadata": {"annotations": annotations | why}}]))
    return batch._replace(new_replicas=[dataclasses.replace(successor, objects=objects)])
