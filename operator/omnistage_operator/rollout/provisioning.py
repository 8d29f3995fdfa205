"""Decides what happens to replicas that do not fit: they wait, or they are created unpinned.

An unpinned pod has no chosen node. While it is Pending, a cluster autoscaler sees it and may add a node. It
is replaced by a pinned pod as soon as placement finds capacity.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import devices, kube, names
from omnistage_operator.capacity import constraints
from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.issues import Issue
from omnistage_operator.manifests import replicas
from omnistage_operator.manifests.replicas import PartPlacement
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.placement import candidates, filters
from omnistage_operator.rollout import node_affinity
from omnistage_operator.rollout.actions import NewReplica, ReplicaBatch
from omnistage_operator.rollout.builder import ActionsBuilder
from omnistage_operator.rollout.update import RollingUpdate

BACKOFF_KEY = ("*", "*")
"""The stage and node of the rejection that stops a pipeline from asking for new nodes after a timeout.

Meanwhile, other pipelines can use the capacity.
"""


def handle_unplaced(
    update: RollingUpdate, observed: ObservedState, now: datetime, may_provision: bool
) -> None:
    """Add to the update's actions the unpinned replicas to create, and the replicas to delete.

    A revision that is not in service and cannot get every stage keeps its other replicas only while it waits
    for new nodes.
    """
    actions = update.actions
    placement = update.desired.revision.pipeline.spec.placement
    is_gang_incomplete = not actions.placed and not update.in_service
    partial_gang = update.surviving_replicas() if is_gang_incomplete else []
    unpinned = [replica for replica in observed.replicas if replica.live and not replica.placed]

    kept: list[ObservedReplica] = []
    if may_provision and placement.when_full == "Provision" and BACKOFF_KEY not in update.builder.rejections:
        timeout = placement.provision_timeout_seconds
        if _time_holding_nodes([*partial_gang, *unpinned], now) >= timedelta(seconds=timeout):
            actions.provisioning_timeout = f"Only some stages got a node within {timeout} s."
        else:
            kept = _plan_unpinned(update, unpinned, partial_gang if is_gang_incomplete else None)

    for replica in unpinned:
        if replica not in kept:
            actions.delete[replica] = "it has stopped waiting for a new node"
    if not actions.has_unpinned_pods:
        for replica in partial_gang:
            actions.delete[replica] = "there is not enough capacity for every stage of its pipeline"
        if partial_gang:
            # The next plan lacks the deleted replicas too.
            actions.lacking.clear()


def _time_holding_nodes(waiting: Sequence[ObservedReplica], now: datetime) -> timedelta:
    """Return the time since the first pod of these replicas was bound to a node, or zero if none was."""
    return now - min((replica.bound_at or now for replica in waiting), default=now)


def _plan_unpinned(
    update: RollingUpdate, unpinned: list[ObservedReplica], partial_gang: list[ObservedReplica] | None
) -> list[ObservedReplica]:
    """Add a batch with the unpinned replicas that are missing, and return the existing ones to keep.

    While the gang is incomplete, only the first replica of each role asks for a node.
    """
    actions = update.actions
    desired = update.desired
    kept: list[ObservedReplica] = []
    new_replicas: list[NewReplica] = []
    for role in desired.roles:
        at_most = desired.replica_count(role) if partial_gang is None else 1
        count = update.missing_count(role, at_most)
        if not count:
            continue
        try:
            placements = _unpinned_parts(update.builder, role)
        except ValueError as error:
            actions.issues.append(Issue(Reason.NO_ROOM, str(error)))
            return []
        current = [replica for replica in unpinned if desired.is_current(replica, role)]
        usable = [replica for replica in current if not _has_stale_exclusions(replica, placements)]
        kept += usable[:count]
        for _ in range(count - len(usable)):
            options = [placement.option for placement in placements]
            name = update.builder.new_replica_name(desired.revision, role, options)
            new_replicas.append(NewReplica(role, replicas.build(role.name, name, placements), candidates=[]))
    if new_replicas:
        actions.batches.append(ReplicaBatch(new_replicas, partial_gang=partial_gang))
    actions.has_unpinned_pods = bool(kept or new_replicas)
    return kept


def _has_stale_exclusions(replica: ObservedReplica, placements: list[PartPlacement]) -> bool:
    """Return whether the replica has no node yet, and its affinity excludes the wrong set of nodes.

    It must then be replaced, because a pod's affinity cannot be edited.
    """
    if any(pod.bound for pod in replica.pods):
        return False
    actual = [kube.annotation(part.pods[0].body, names.EXCLUSIONS) for part in replica.parts]
    return actual != [placement.annotations.get(names.EXCLUSIONS, "") for placement in placements]


def _unpinned_parts(builder: ActionsBuilder, role: Role) -> list[PartPlacement]:
    """Return the parts of an unpinned replica. Raises ValueError if its pods cannot ask for a node."""
    placements = []
    for unit in builder.units([role], keep_vendor=True):
        try:
            placements.append(_unpinned_part(builder, unit))
        except ValueError as error:
            raise ValueError(f"No new node can be requested for {unit.title}. {error}") from None
    return placements


def _unpinned_part(builder: ActionsBuilder, unit: PlacementUnit) -> PartPlacement:
    """Return the unit's placement with no chosen node.

    It uses the unit's first accelerator, because a pod can request the devices of only one vendor.
    """
    if not unit.options:
        raise ValueError("It has no accelerator that it can use.")
    option = unit.options[0]
    if len(option.pods) > 1:
        raise ValueError("A cluster autoscaler cannot add a node for a ResourceClaim that pods share.")
    table = builder.inventory.table
    platform = option.entry.platform
    resource = devices.default_resource(platform, table)
    family = devices.family_to_ask_for(platform, option.stage_image, option.entry.products, table)
    offer = devices.Offer(platform, resource, resource, family=family) if option.group.devices else None
    terms = node_affinity.suitable_terms(option, table)
    why = f"{unit.title} fit on no node, so a cluster autoscaler and kube-scheduler are left to place it."
    return replicas.unpinned(option, offer, terms, _exclusion_terms(builder, unit, terms), why)


def _exclusion_terms(builder: ActionsBuilder, unit: PlacementUnit, terms: list[Json]) -> list[Json]:
    """Return terms that exclude the nodes which placement has ruled out but kube-scheduler would use."""
    nodes = builder.inventory.nodes
    rejecting = [nodes[name] for stage, name in builder.rejections if stage == unit.name and name in nodes]
    unsuitable = []
    for candidate in candidates.all_candidates(unit, unit.options[0], builder.inventory):
        device_option = candidate.device_option
        _, reserved_units = device_option.allocation
        # kube-scheduler would count only what the pod requests.
        takes_more_than_requested = reserved_units > device_option.option.group.devices
        is_ruled_out = filters.device_mismatch(device_option) or takes_more_than_requested
        node = nodes[candidate.node]
        if is_ruled_out and constraints.node_matches(terms, candidate.node, node.labels):
            unsuitable.append(node)
    return node_affinity.exclusion_terms(unsuitable, rejecting, nodes)
