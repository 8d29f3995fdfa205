"""What becomes of replicas that have no place: they wait, or they float.

A floating pod is pinned to no node. While it is Pending, a cluster autoscaler sees it and may add one. It is
swapped for a pinned pod as soon as placement finds room.
"""

from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import devices, names, observed
from omnistage_operator.capacity import constraints
from omnistage_operator.changes import node_affinity
from omnistage_operator.changes.rollout import Rollout
from omnistage_operator.changes.steps import Batch, Launch
from omnistage_operator.manifests import replicas
from omnistage_operator.observed import Observed, Replica
from omnistage_operator.placing import fit
from omnistage_operator.troubles import Trouble
from omnistage_operator.wanted.roles import Role
from omnistage_operator.wanted.units import Unit

PAUSE = ("*", "*")
"""The refusal that stands while a pipeline that gave up on new nodes leaves the room to others."""


def complete(rollout: Rollout, seen: Observed, now: datetime) -> None:
    """Add to a planned step what is to be done about the replicas that it could not place."""
    step, options = rollout.step, rollout.goal.revision.pipeline.spec.placement
    partial = None if step.placed or rollout.in_service else rollout.siblings()
    floating = [each for each in seen.replicas if each.live and not each.placed]
    kept: list[Replica] = []
    if options.when_full == "Provision" and PAUSE not in rollout.booking.refused:
        waited = now - min((each.bound_at or now for each in (*(partial or ()), *floating)), default=now)
        if waited >= timedelta(seconds=options.provision_timeout_seconds):
            step.gave_up = f"Only some stages got a node within {options.provision_timeout_seconds} s."
        else:
            kept = _float(rollout, floating, partial)
    step.delete |= {each: "it waits for a new node no longer" for each in floating if each not in kept}
    if not step.floats:
        step.delete |= dict.fromkeys(partial or (), "its pipeline has no room for every stage")


def _float(rollout: Rollout, floating: list[Replica], partial: list[Replica] | None) -> list[Replica]:
    """Launch the floating replicas that are missing, and return those to keep."""
    step, goal = rollout.step, rollout.goal
    kept: list[Replica] = []
    launches: list[Launch] = []
    for role in goal.stages:
        count = rollout.lacking(role, goal.wanted(role) if partial is None else 1)
        try:
            sites = _sites(rollout, role) if count else []
        except ValueError as error:
            step.troubles.append(Trouble(Reason.NO_ROOM, str(error)))
            return []
        own = [each for each in floating if goal.is_current(each, role) and not _is_stale(each, sites)]
        kept += own[:count]
        launches += [_launch(rollout, role, sites) for _ in range(count - len(own))]
    step.batches += [Batch(launches, siblings=partial)] if launches else []
    step.floats = bool(kept or launches)
    return kept


def _is_stale(replica: Replica, sites: list[replicas.Site]) -> bool:
    """Whether it has no node yet, and excludes other nodes than it should. Affinity cannot be edited."""
    if any(pod.bound for pod in replica.pods):
        return False
    excluded = [observed.annotation(part.pods[0].body, names.EXCLUSIONS) for part in replica.parts]
    return excluded != [site.notes.get(names.EXCLUSIONS, "") for site in sites]


def _launch(rollout: Rollout, role: Role, sites: list[replicas.Site]) -> Launch:
    name = rollout.booking.name(rollout.goal.revision, role, [site.option for site in sites])
    return Launch(role, replicas.build(role.name, name, sites), [])


def _sites(rollout: Rollout, role: Role) -> list[replicas.Site]:
    sites = []
    for unit in rollout.booking.units([role], keep_vendor=True):
        try:
            sites.append(_site(rollout, unit))
        except ValueError as error:
            raise ValueError(f"No new node can be asked for {unit.title}. {error}") from None
    return sites


def _site(rollout: Rollout, unit: Unit) -> replicas.Site:
    """On the unit's first accelerator: a pod can ask for only one vendor's devices."""
    if not unit.options:
        raise ValueError("It has no accelerator that it can use.")
    option, table = unit.options[0], rollout.booking.others.table
    if len(option.pods) > 1:
        raise ValueError("An autoscaler cannot be asked for a claim that pods share.")
    platform = option.entry.platform
    resource = devices.default_resource(platform, table)
    family = devices.family_to_ask_for(platform, option.stage_image, option.entry.products, table)
    offer = devices.Offer(platform, resource, resource, family=family) if option.group.devices else None
    terms = node_affinity.suitable(option, table)
    why = f"{unit.title} had no room, and was left for an autoscaler and the scheduler to place."
    return replicas.floating(option, offer, terms, _exclusions(rollout, unit, terms), why)


def _exclusions(rollout: Rollout, unit: Unit, terms: list[Json]) -> list[Json]:
    """Return terms against the nodes that look free to the scheduler, but that placement has ruled out."""
    others = rollout.booking.others
    nodes = others.nodes
    rejecting = [
        nodes[name] for stage, name in rollout.booking.refused if stage == unit.name and name in nodes
    ]
    unsuitable = [
        nodes[spot.node]
        for spot in fit.spots(unit, unit.options[0], others)
        if (fit.wrong_device(spot.way) or spot.way.portion[1] > spot.way.option.group.devices)
        and constraints.admits(terms, spot.node, nodes[spot.node].labels)
    ]
    return node_affinity.excluding(unsuitable, rejecting, nodes)
