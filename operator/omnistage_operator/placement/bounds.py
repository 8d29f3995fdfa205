"""Necessary conditions for placing several pods, which are cheap because they ignore who goes where.

They end a hopeless search at its start. Backtracking alone would find that a quota is one short only at the
last pod, and then again for every order of the others.
"""

import operator
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.placement import step_budget
from omnistage_operator.placement.candidates import Candidate

# Pods that may each use several vendors have many possible totals. Beyond this many, nothing is concluded.
_MAX_TOTALS = 256


def may_fit(candidates: Sequence[Sequence[Candidate]], inventory: Inventory) -> bool:
    """Return False if the pods cannot all be placed. `candidates` has the free spots of each pod."""
    if not all(candidates):
        return False
    step_budget.spend(sum(map(len, candidates)))
    needs = [
        list({candidate.device_option: candidate.need for candidate in spots}.values())
        for spots in candidates
    ]
    free = [inventory.free[node] for node in {candidate.node for spots in candidates for candidate in spots}]
    return _are_slots_enough(needs, free) and _are_totals_enough(needs, free, inventory)


def _are_slots_enough(needs: Sequence[Sequence[Reservation]], free: Sequence[Mapping[str, int]]) -> bool:
    """Whether, for each size of request, the nodes can hold as many as there are pods that ask that much."""
    for resource in {name for ways in needs for name in ways[0].amounts}:
        least = [min(need.amounts.get(resource, 0) for need in ways) for ways in needs]
        for size in set(least) - {0}:
            slots = sum(max(node.get(resource, 0), 0) // size for node in free)
            if slots < sum(amount >= size for amount in least):
                return False
    return True


def _are_totals_enough(
    needs: Sequence[Sequence[Reservation]], free: Sequence[Mapping[str, int]], inventory: Inventory
) -> bool:
    """Whether some choice of a way for each pod is within the quotas and the sum of the nodes' capacity."""
    limits: dict[Hashable, int] = {
        resource: sum(max(node.get(resource, 0), 0) for node in free)
        for resource in {name for ways in needs for need in ways for name in need.amounts}
    }
    usages: list[list[Counter[Hashable]]] = []
    for ways in needs:
        usages.append([])
        for need in ways:
            usage = Counter[Hashable](dict(need.amounts))
            for key, amount, left in _quota_usage(need, inventory):
                usage[key] = amount
                limits[key] = max(left, 0)
            usages[-1].append(usage)
    scarce = [
        key
        for key in limits
        if sum(max(device_option[key] for device_option in ways) for ways in usages) > limits[key]
    ]
    if any(
        sum(min(device_option[key] for device_option in ways) for ways in usages) > limits[key]
        for key in scarce
    ):
        return False

    remainders = {tuple(limits[key] for key in scarce)}
    for choices in usages:
        vectors = {tuple(device_option[key] for key in scarce) for device_option in choices}
        step_budget.spend(len(remainders) * len(vectors))
        after = (tuple(map(operator.sub, left, vector)) for left in remainders for vector in vectors)
        remainders = {left for left in after if min(left, default=0) >= 0}
        if len(remainders) > _MAX_TOTALS:
            return True
    return bool(remainders)


def _quota_usage(need: Reservation, inventory: Inventory) -> list[tuple[Hashable, int, int]]:
    """Return a key for each quota's limit that the need counts against, its amount, and what is left."""
    charge = need.charge
    if charge is None:
        return []
    return [
        ((quota.name, resource), charge.usage.get(resource, 0), left)
        for quota in inventory.quotas.get(charge.namespace, ())
        if quota.covers(charge)
        for resource, left in quota.left.items()
    ]
