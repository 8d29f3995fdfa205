"""Books room for new replicas in one step, to which the spec on trial and the one that serves both add."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence, Set

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import names, runtimes
from omnistage_operator.capacity.inventory import Hold, Inventory
from omnistage_operator.changes import node_affinity, vendors
from omnistage_operator.changes.steps import REPLACED, Batch, Launch, Step
from omnistage_operator.changes.vendors import Vendors
from omnistage_operator.health.hazards import Hazards
from omnistage_operator.manifests import replicas
from omnistage_operator.observed import Observed, Replica
from omnistage_operator.placing import budget, explanation, fit, placement
from omnistage_operator.placing.preferences import Neighbour
from omnistage_operator.troubles import Trouble
from omnistage_operator.wanted.revisions import Revision
from omnistage_operator.wanted.roles import Role
from omnistage_operator.wanted.units import Option, Unit

_SEARCH_LIMIT = Trouble(
    Reason.SEARCH_LIMIT,
    "Placement reached its step limit, so it is not known whether the remaining pods fit. It tries again "
    "when capacity changes. Free more devices, or narrow the choice with spec.placement.accelerators.",
)
_UNEXPLAINED = Trouble(
    Reason.NO_ROOM, "The stages do not fit. The search for the cause reached its step limit."
)


class Booking:
    """A step that is being planned, and the capacity left. Its searches may raise StepLimitError."""

    def __init__(
        self,
        seen: Observed,
        others: Inventory,
        hazards: Hazards,
        refused: fit.Refused,
        doomed: Mapping[Replica, str],
        paused: Set[frozenset[str]],
        in_use: Vendors,
    ) -> None:
        """`others` lacks this pipeline's holds, and the `doomed` must go, each for its reason."""
        self.seen, self.others, self.hazards, self.refused = seen, others, hazards, refused
        self._paused, self._names = paused, {each.name for each in seen.replicas}
        self._restricted = functools.cache(lambda unit: vendors.restricted(unit, in_use))
        self._given_up: set[Role] = set()
        broken = {each: "a pod of its replica is gone" for each in seen.replicas if each.broken}
        # Left by a pass that was cut short between creating a successor and deleting its forerunner.
        promised = {uid for each in seen.replicas if each.live for uid in each.replaces}
        replaced = (each for each in seen.replicas if each.live and each.uid in promised)
        self.step = Step(delete=broken | dict.fromkeys(replaced, REPLACED) | dict(doomed))

    def standing(self) -> list[Replica]:
        """The replicas that have a node, and that the step does not begin by deleting."""
        return [r for r in self.seen.replicas if r.live and r.placed and r not in self.step.delete]

    def staying(self) -> list[Replica]:
        """Those of them that make way for no new one."""
        gone = {each for batch in self.step.booked for each in batch.replaces}
        return [each for each in self.standing() if each not in gone]

    def units(self, roles: Sequence[Role], keep_vendor: bool) -> list[Unit]:
        """Return what a replica of each role needs, and with `keep_vendor` only on the vendors in use."""
        units = [unit for role in roles for unit in role.units]
        return [self._restricted(unit) for unit in units] if keep_vendor else units

    def unit_choices(self, roles: Sequence[Role]) -> list[list[Unit]]:
        """Return the roles' units on the vendors in use, and then on all, if that is a wider choice."""
        kept, unrestricted = self.units(roles, keep_vendor=True), self.units(roles, keep_vendor=False)
        return [kept] if kept == unrestricted else [kept, unrestricted]

    def fits(self, units: Sequence[Unit], holders: Collection[Replica], reserve: Sequence[Hold]) -> bool:
        return placement.is_possible(units, self._room(holders, reserve), self.refused)

    def batch(
        self,
        revision: Revision,
        roles: Sequence[Role],
        units: Sequence[Unit],
        holders: Collection[Replica],
        reserve: Sequence[Hold],
    ) -> Batch | None:
        """A replica of each role from these `units`, in the room left by only the `holders`."""
        room, beside = self._room(holders, reserve), self._neighbours(revision)
        if not (decisions := placement.place(units, room, self.refused, beside)):
            return None
        deferred = _is_over_quota(decisions, self._room(self.seen.replicas, reserve))
        launches = [self._launch(revision, role, decisions) for role in roles]
        batch = Batch(launches, deferred=deferred, reserve=reserve)
        return batch._replace(paused=batch.key in self._paused)

    def give_up(self, roles: Sequence[Role]) -> None:
        """Record that the search for a replica of each role ran out of steps."""
        self._given_up.update(roles)
        self.step.inconclusive = True
        self.step.unplaced.append(lambda: [_SEARCH_LIMIT])

    def explain(self, roles: Sequence[Role], reserve: Sequence[Hold], keep_vendor: bool = False) -> None:
        """Have it explained why they do not fit, if that is known to be so."""
        if self._given_up.isdisjoint(roles):
            room = self._room(self.staying(), reserve)
            units = self.units(roles, keep_vendor)
            self.step.unplaced.append(functools.partial(_explain, units, room, self.refused))

    def name(self, revision: Revision, role: Role, options: Sequence[Option]) -> str:
        version = names.digest(revision.id, *(option.sizing for option in options))[:5]
        numbered = (revision.name(role.name, version, str(index)) for index in itertools.count())
        name = next(name for name in numbered if name not in self._names)
        self._names.add(name)
        return name

    def _room(self, holders: Collection[Replica], reserve: Sequence[Hold]) -> Inventory:
        held = (hold for each in holders for hold in each.holds)
        return self.others.taking([*held, *self.step.holds, *reserve])

    def _neighbours(self, revision: Revision) -> list[Neighbour]:
        linked = not runtimes.of(revision.pipeline.spec).in_cells
        there = (each for each in (*self.staying(), *self.step.replicas) if each.revision == revision.id)
        return [Neighbour(part.stage_ids, part.node, linked) for each in there for part in each.parts]

    def _launch(self, revision: Revision, role: Role, decisions: list[placement.Decision]) -> Launch:
        unit_names = {unit.name for unit in role.units}
        own = [decision for decision in decisions if decision.spot.unit.name in unit_names]
        sites = [self._site(decision, role) for decision in own]
        name = self.name(revision, role, [site.option for site in sites])
        return Launch(role, replicas.build(role.name, name, sites), [decision.spot for decision in own])

    def _site(self, decision: placement.Decision, role: Role) -> replicas.Site:
        spot, why = decision.spot, explanation.decided(decision, self.refused)
        if spot.unit not in role.units:
            why += " It keeps the vendor that it has served on."
        terms = node_affinity.like(self.others.nodes[spot.node], spot.way.option, self.others.table)
        return replicas.pinned(spot.way.option, *spot.way.portion, spot.node, why, terms)


def _explain(units: Sequence[Unit], room: Inventory, refused: fit.Refused) -> list[Trouble]:
    try:
        with budget.limited(budget.plan_steps(len(room.nodes))):
            return explanation.no_room(units, room, refused)
    except budget.StepLimitError:
        return [_UNEXPLAINED]


def _is_over_quota(decisions: list[placement.Decision], room: Inventory) -> bool:
    for decision in decisions:
        if fit.over_quota(decision.spot.need, room):
            return True
        room = room.taking([decision.spot.hold])
    return False
