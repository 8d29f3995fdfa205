"""One scheduling decision for one pipeline. Each step is taken only if replicas are still unplaced:

1. Place it beside all the other pipelines' nominations.
2. Place it in the capacity of the nominations that it outranks. To restore service, it may also take the
   places of its own pods.
3. Backfill: place it in capacity that is reserved for a pipeline ahead of it, if it can be moved away again.
4. Place it over other workloads' pods, if its nomination waits only for kube-scheduler to evict those.
5. Find a nomination for it.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.placement import filters, step_budget
from omnistage_operator.placement.candidates import Candidate
from omnistage_operator.rollout.demands import Demand
from omnistage_operator.scheduling import nominator, running
from omnistage_operator.scheduling.nominations import Displacement, Nomination, freed_by
from omnistage_operator.scheduling.nominator import Nominator
from omnistage_operator.scheduling.state import Applicant, SchedulingState

Result = TypeVar("Result")


class Attempt(NamedTuple, Generic[Result]):
    """The outcome of placing a pipeline in some capacity."""

    result: Result
    placed: Sequence[Candidate]
    demand: Demand | None

    def is_better_than(self, other: "Attempt[Result]") -> bool:
        return self.demand is None or len(self.placed) > len(other.placed)


class Decision(NamedTuple, Generic[Result]):
    """What to do for a pipeline now, and what is reserved for it."""

    attempt: Attempt[Result]
    nomination: Nomination | None = None
    trial: Attempt[Result] | None = None
    """For a nomination that is new or has changed, the placement that its capacity would allow."""
    backfill: Mapping[NamespacedName, int] = {}
    """By pipeline, the devices that the attempt takes from its reservation."""
    evicted_pods: Sequence[Displacement] = ()
    """The pods that kube-scheduler will evict for the attempt."""
    binding: Sequence[Nomination] = ()
    """If replicas are unplaced, the other pipelines' nominations that kept capacity from them."""


def decide(
    state: SchedulingState,
    applicant: Applicant,
    inventory: Inventory,
    place: Callable[[Inventory], Attempt[Result]],
    now: datetime,
) -> Decision[Result]:
    """Return the decision for a pipeline. `inventory` has what is neither used nor given to a pipeline."""

    def place_beside(
        nominations: Sequence[Nomination],
        evicted: Sequence[Displacement] = (),
        keeps_own_places: bool = False,
    ) -> Attempt[Result]:
        occupants = running.occupants_at(list(freed_by(evicted)), inventory).values()
        free = inventory.plus(one.reservation for one in occupants)
        available = state.available(free, nominations, applicant.key, keeps_own_places)
        return place(available.plus(applicant.held))

    others = [nomination for key, nomination in state.nominations.items() if key != applicant.key]
    decision = Decision(place_beside(others))
    demand = decision.attempt.demand
    if demand is None:
        return decision

    binding = nominator.binding_nominations(state, applicant, demand)
    keeps_own_places = demand.restores_service and not applicant.is_victim
    if len(binding) < len(others) or (keeps_own_places and binding):
        attempt = place_beside(binding, keeps_own_places=keeps_own_places)
        if attempt.is_better_than(decision.attempt):
            decision = Decision(attempt)

    closed = [nomination for nomination in binding if not nomination.backfill_devices]
    may_backfill = applicant.is_movable and state.defragmentation.enabled and len(closed) < len(binding)
    if decision.attempt.demand and may_backfill:
        attempt = place_beside(closed)
        backfill = _backfill(state, attempt, inventory, binding)
        if backfill is not None and attempt.is_better_than(decision.attempt):
            decision = Decision(attempt, backfill=backfill)

    current = state.nominations.get(applicant.key)
    if decision.attempt.demand and current and current.due and all(one.kind == "Pod" for one in current.due):
        attempt = place_beside(binding, evicted=current.due)
        if attempt.is_better_than(decision.attempt):
            decision = Decision(attempt, evicted_pods=current.due)

    return _with_nomination(decision._replace(binding=binding), state, applicant, inventory, place, now)


def _backfill(
    state: SchedulingState, attempt: Attempt[Result], inventory: Inventory, binding: Sequence[Nomination]
) -> Mapping[NamespacedName, int] | None:
    """Return the devices that the attempt takes on each pipeline's reserved nodes, or None if it may not."""
    taken: Counter[NamespacedName] = Counter()
    for holder, nomination in state.nominations.items():
        if not nomination.backfill_devices or nomination not in binding:
            continue
        for candidate in attempt.placed:
            if candidate.node not in nomination.nodes:
                continue
            taken[holder] += max(candidate.option.group.devices, 1)
            if taken[holder] > nomination.backfill_devices or not _could_move(
                candidate, nomination, inventory
            ):
                return None
    return taken


def _could_move(candidate: Candidate, nomination: Nomination, inventory: Inventory) -> bool:
    """Return whether the unit could run on the same vendor on a node that is not nominated."""
    if any(map(inventory.is_single_node_claim, candidate.need.volumes)):
        return False
    return any(
        other.node not in nomination.nodes
        and other.option.entry.platform == candidate.option.entry.platform
        and not amounts.first_shortage(other.need.amounts, inventory.nodes[other.node].allocatable)
        for other in filters.feasible_candidates(candidate.unit, inventory, {})
    )


def _with_nomination(
    decision: Decision[Result],
    state: SchedulingState,
    applicant: Applicant,
    inventory: Inventory,
    place: Callable[[Inventory], Attempt[Result]],
    now: datetime,
) -> Decision[Result]:
    demand = decision.attempt.demand
    if demand is None or decision.evicted_pods:
        return decision
    current = state.nominations.get(applicant.key)
    if not state.is_complete or (current and not state.unsettled_nodes.isdisjoint(current.nodes)):
        return decision._replace(nomination=current)
    placed = [candidate.reservation for candidate in decision.attempt.placed]
    try:
        with step_budget.limited(step_budget.plan_steps(len(inventory.nodes))):
            proposal = Nominator(state, applicant, demand, inventory, now, placed).propose()
    except step_budget.StepLimitError:
        proposal = None
    if proposal is None:
        return decision

    nomination = proposal.nomination._replace(rank=applicant.rank)
    if current and current.is_confirmed and _adds_nothing(nomination, current):
        return decision._replace(nomination=nomination._replace(is_confirmed=True))
    # Nothing is reserved or displaced unless the planner itself would then place more.
    trial = place(proposal.inventory)
    if len(trial.placed) <= len(decision.attempt.placed):
        return decision._replace(trial=trial)
    return decision._replace(nomination=nomination._replace(is_confirmed=False), trial=trial)


def _adds_nothing(nomination: Nomination, current: Nomination) -> bool:
    """Return whether a nomination is for the same pods and nodes as the current one, with no new victim."""
    has_new_victim = any(
        displacement not in current.displacements for displacement in nomination.displacements
    )
    is_same = nomination.demand == current.demand and nomination.nodes == current.nodes
    return is_same and nomination.waiting_for == current.waiting_for and not has_new_victim
