"""What becomes of replicas that have no place: they wait, or they float.

A floating pod is pinned to no node. While it is Pending, a cluster autoscaler sees it and may add one. It is
swapped for a pinned pod as soon as placement finds room.
"""

from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import devices, kube, names
from omnistage_operator.capacity import constraints
from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.issues import Issue
from omnistage_operator.manifests import replicas
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.placement import candidates, filters
from omnistage_operator.rollout import node_affinity
from omnistage_operator.rollout.actions import NewReplica, ReplicaBatch
from omnistage_operator.rollout.update import RollingUpdate

BACKOFF_KEY = ("*", "*")
"""The refusal that stands while a pipeline that gave up on new nodes leaves the room to others."""


def handle_unplaced(rollout: RollingUpdate, observed: ObservedState, now: datetime) -> None:
    """Add to a planned step what is to be done about the replicas that it could not place."""
    actions, options = rollout.actions, rollout.desired.revision.pipeline.spec.placement
    partial = None if actions.placed or rollout.in_service else rollout.siblings()
    floating = [each for each in observed.replicas if each.live and not each.placed]
    kept: list[ObservedReplica] = []
    if options.when_full == "Provision" and BACKOFF_KEY not in rollout.builder.rejections:
        waited = now - min((each.bound_at or now for each in (*(partial or ()), *floating)), default=now)
        if waited >= timedelta(seconds=options.provision_timeout_seconds):
            actions.provisioning_timeout = (
                f"Only some stages got a node within {options.provision_timeout_seconds} s."
            )
        else:
            kept = _float(rollout, floating, partial)
    actions.delete |= {each: "it waits for a new node no longer" for each in floating if each not in kept}
    if not actions.has_unpinned_pods:
        actions.delete |= dict.fromkeys(partial or (), "its pipeline has no room for every stage")


def _float(
    rollout: RollingUpdate, floating: list[ObservedReplica], partial: list[ObservedReplica] | None
) -> list[ObservedReplica]:
    """Launch the floating replicas that are missing, and return those to keep."""
    actions, desired = rollout.actions, rollout.desired
    kept: list[ObservedReplica] = []
    new_replicas: list[NewReplica] = []
    for role in desired.roles:
        count = rollout.lacking(role, desired.replica_count(role) if partial is None else 1)
        try:
            sites = _sites(rollout, role) if count else []
        except ValueError as error:
            actions.issues.append(Issue(Reason.NO_ROOM, str(error)))
            return []
        own = [each for each in floating if desired.is_current(each, role) and not _is_stale(each, sites)]
        kept += own[:count]
        new_replicas += [_launch(rollout, role, sites) for _ in range(count - len(own))]
    actions.batches += [ReplicaBatch(new_replicas, gang=partial)] if new_replicas else []
    actions.has_unpinned_pods = bool(kept or new_replicas)
    return kept


def _is_stale(replica: ObservedReplica, sites: list[replicas.PartPlacement]) -> bool:
    """Whether it has no node yet, and excludes other nodes than it should. Affinity cannot be edited."""
    if any(pod.bound for pod in replica.pods):
        return False
    excluded = [kube.annotation(part.pods[0].body, names.EXCLUSIONS) for part in replica.parts]
    return excluded != [site.notes.get(names.EXCLUSIONS, "") for site in sites]


def _launch(rollout: RollingUpdate, role: Role, sites: list[replicas.PartPlacement]) -> NewReplica:
    name = rollout.builder.name(rollout.desired.revision, role, [site.option for site in sites])
    return NewReplica(role, replicas.build(role.name, name, sites), [])


def _sites(rollout: RollingUpdate, role: Role) -> list[replicas.PartPlacement]:
    sites = []
    for unit in rollout.builder.units([role], keep_vendor=True):
        try:
            sites.append(_site(rollout, unit))
        except ValueError as error:
            raise ValueError(f"No new node can be asked for {unit.title}. {error}") from None
    return sites


def _site(rollout: RollingUpdate, unit: PlacementUnit) -> replicas.PartPlacement:
    """On the unit's first accelerator: a pod can ask for only one vendor's devices."""
    if not unit.options:
        raise ValueError("It has no accelerator that it can use.")
    option, table = unit.options[0], rollout.builder.others.table
    if len(option.pods) > 1:
        raise ValueError("An autoscaler cannot be asked for a claim that pods share.")
    platform = option.entry.platform
    resource = devices.default_resource(platform, table)
    family = devices.family_to_ask_for(platform, option.stage_image, option.entry.products, table)
    offer = devices.Offer(platform, resource, resource, family=family) if option.group.devices else None
    terms = node_affinity.suitable_terms(option, table)
    why = f"{unit.title} had no room, and was left for an autoscaler and the scheduler to place."
    return replicas.unpinned(option, offer, terms, _exclusions(rollout, unit, terms), why)


def _exclusions(rollout: RollingUpdate, unit: PlacementUnit, terms: list[Json]) -> list[Json]:
    """Return terms against the nodes that look free to the scheduler, but that placement has ruled out."""
    others = rollout.builder.others
    nodes = others.nodes
    rejecting = [
        nodes[name] for stage, name in rollout.builder.rejections if stage == unit.name and name in nodes
    ]
    unsuitable = [
        nodes[candidate.node]
        for candidate in candidates.all_candidates(unit, unit.options[0], others)
        if (
            filters.device_mismatch(candidate.device_option)
            or candidate.device_option.allocation[1] > candidate.device_option.option.group.devices
        )
        and constraints.node_matches(terms, candidate.node, nodes[candidate.node].labels)
    ]
    return node_affinity.exclusion_terms(unsuitable, rejecting, nodes)
