"""What becomes of replicas that have no place: they wait, or they float.

A floating pod is pinned to no node. While it is Pending, a cluster autoscaler sees it and may add one. It is
swapped for a pinned pod as soon as placement finds room.
"""

from datetime import datetime, timedelta

from omnistage_api.status import Reason
from omnistage_operator import constraints, devices, fit
from omnistage_operator.manifests import replicas
from omnistage_operator.observed import Observed, Replica
from omnistage_operator.rollout import Rollout
from omnistage_operator.steps import Batch, Launch
from omnistage_operator.troubles import Trouble
from omnistage_operator.units import Unit

PAUSE = ("*", "*")
"""The refusal that stands while a pipeline that gave up on new nodes leaves the room to others."""


def complete(
    rollout: Rollout, seen: Observed, table: devices.Table, refused: fit.Refused, now: datetime
) -> None:
    """Add to a planned step what is to be done about the replicas that it could not place."""
    step, options = rollout.step, rollout.goal.revision.pipeline.spec.placement
    partial = None if step.placed or rollout.served else rollout.siblings()
    floating = [each for each in seen.replicas if each.live and not each.node]
    kept: list[Replica] = []
    if options.when_full == "Provision" and PAUSE not in refused:
        waited = now - min((each.bound_at or now for each in partial or ()), default=now)
        if waited >= timedelta(seconds=options.provision_timeout_seconds):
            step.gave_up = f"Only some stages got a node within {options.provision_timeout_seconds} s."
        else:
            kept = _float(rollout, floating, partial, table)
    step.delete |= {each: "it waits for a new node no longer" for each in floating if each not in kept}
    if not step.floats:
        step.delete |= dict.fromkeys(partial or (), "its pipeline has no room for every stage")


def _float(
    rollout: Rollout, floating: list[Replica], partial: list[Replica] | None, table: devices.Table
) -> list[Replica]:
    """Launch the floating replicas that are missing, and return those to keep."""
    step, goal = rollout.step, rollout.goal
    kept: list[Replica] = []
    launches: list[Launch] = []
    for unit in goal.stages:
        count = rollout.lacking(unit, goal.wanted(unit) if partial is None else unit.least_replicas)
        own = [each for each in floating if goal.is_current(each, unit)][:count]
        kept += own
        try:
            launches += [_launch(rollout, unit, table) for _ in range(count - len(own))]
        except ValueError as error:
            step.troubles.append(
                Trouble(Reason.NO_ROOM, f"No new node can be asked for {unit.title}. {error}")
            )
            return []
    step.batches += [Batch(launches, siblings=partial)] if launches else []
    step.floats = bool(kept or launches)
    return kept


def _launch(rollout: Rollout, unit: Unit, table: devices.Table) -> Launch:
    """On the unit's first accelerator: a pod can ask for only one vendor's devices."""
    if not unit.options:
        raise ValueError("It has no accelerator that it can use.")
    option = unit.options[0]
    if len(option.pods) > 1:
        raise ValueError("An autoscaler cannot be asked for a claim that pods share.")
    platform, offer, terms = option.entry.platform, None, []
    if option.group.devices:
        resource = devices.default_resource(platform, table)
        offer = devices.Offer(platform, resource, resource)
        size = max(option.min_memory, option.group.min_memory or 0)
        terms = devices.wanted_terms(platform, option.entry.products, size, table)
    if not option.entry.image:
        rule = {
            "key": "kubernetes.io/arch",
            "operator": "In",
            "values": list(devices.architectures(platform, table)),
        }
        terms = constraints.both(terms, [{"matchExpressions": [rule]}])
    why = f"{unit.title} had no room, and was left for an autoscaler and the scheduler to place."
    return Launch(unit, replicas.floating(option, offer, rollout.name(unit, option), terms, why), [])
