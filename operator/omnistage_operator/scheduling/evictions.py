"""Finds the cheapest evictions that cover a shortage of capacity, and says what "cheapest" means."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.placement import step_budget
from omnistage_operator.scheduling.nominations import Displacement, freed_by

Shortage: TypeAlias = Mapping[tuple[str, str], int]
"""By node and resource, how much must be freed."""

# The search for a cheaper set tries at most this many. The set that it starts from already has no victim that
# could be spared.
_MAX_SETS = 200


class Cost(NamedTuple):
    """The harm that some displacements do. The fields are compared in order, and less is better."""

    highest_stopped_priority: float
    stopped_devices: int
    stopped_count: int
    highest_surplus_priority: float
    surplus_devices: int
    surplus_count: int
    move_count: int
    moved_devices: int


def cost(displacements: Sequence[Displacement]) -> Cost:
    stopped = [victim for victim in displacements if victim.kind in ("Pipeline", "Pod")]
    surplus = [victim for victim in displacements if victim.kind == "Replica"]
    moved = [victim for victim in displacements if victim.kind == "Move"]
    return Cost(
        highest_stopped_priority=max((victim.priority for victim in stopped), default=-math.inf),
        stopped_devices=sum(victim.devices for victim in stopped),
        stopped_count=len(stopped),
        highest_surplus_priority=max((victim.priority for victim in surplus), default=-math.inf),
        surplus_devices=sum(victim.devices for victim in surplus),
        surplus_count=len(surplus),
        move_count=len(moved),
        moved_devices=sum(victim.devices for victim in moved),
    )


def remaining(shortage: Shortage, displacements: Iterable[Displacement]) -> Shortage:
    """Return what is still short after the displacements."""
    return short_after(shortage, freed_by(displacements).values())


def short_after(shortage: Shortage, freed: Iterable[Reservation]) -> Shortage:
    """Return what is still short once this capacity is free."""
    left = dict(shortage)
    for reservation in freed:
        for node, resource in left:
            if node == reservation.node:
                left[node, resource] -= reservation.amounts.get(resource, 0)
    return {key: amount for key, amount in left.items() if amount > 0}


def relieves(reservation: Reservation, shortage: Shortage) -> bool:
    """Return whether the reservation holds something that is short."""
    return any(node == reservation.node and reservation.amounts.get(resource) for node, resource in shortage)


def without_needless(shortage: Shortage, displacements: Sequence[Displacement]) -> list[Displacement]:
    """Reprieve each displacement that the others make needless, starting with the most harmful."""
    kept = list(displacements)
    for displacement in sorted(displacements, key=lambda one: cost([one]), reverse=True):
        step_budget.spend(len(kept))
        others = [other for other in kept if other is not displacement]
        if not remaining(shortage, others):
            kept = others
    return kept


def cheapest(
    shortage: Shortage, options: Sequence[Displacement], is_allowed: Callable[[Sequence[Displacement]], bool]
) -> list[Displacement] | None:
    """Return the cheapest of the options that cover the shortage, or None if all of them do not.

    A set that `is_allowed` rejects must stay rejected when more is added to it.
    """
    options = sorted(options, key=lambda option: cost([option]))
    allowed: list[Displacement] = []
    for option in options:
        if is_allowed([*allowed, option]):
            allowed.append(option)
    if remaining(shortage, allowed):
        return None
    best = without_needless(shortage, allowed)

    # This is a branch and bound search. Each entry is a set, and the first option that may be added to it.
    stack: list[tuple[list[Displacement], int]] = [([], 0)]
    for _ in range(_MAX_SETS):
        if not stack:
            break
        chosen, start = stack.pop()
        step_budget.spend(1)
        if cost(chosen) >= cost(best) or not is_allowed(chosen):
            continue
        if not remaining(shortage, chosen):
            best = without_needless(shortage, chosen)
        elif not remaining(shortage, [*chosen, *options[start:]]):
            stack += [
                ([*chosen, options[index]], index + 1) for index in reversed(range(start, len(options)))
            ]
    return best
