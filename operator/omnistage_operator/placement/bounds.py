"""Necessary conditions for placing several pods. They are cheap, because they ignore which pod goes where.

They end a hopeless search at its start. Backtracking alone would find that a quota is too small only at the
last pod, and would find it again for every order of the other pods.
"""

import operator
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.placement import step_budget
from omnistage_operator.placement.candidates import Candidate

# Pods that may each use several vendors have many possible totals. If there are more totals than this, the
# check passes.
_MAX_TOTALS = 256

_Alternatives: TypeAlias = Sequence[Reservation]
"""What one pod needs with each of its device options."""
_Usage: TypeAlias = Counter[Hashable]
"""What a pod counts against each limit. A key is a resource, or a quota's name with a resource."""


class _QuotaUsage(NamedTuple):
    key: Hashable
    amount: int
    remaining: int


def may_fit(candidates_by_pod: Sequence[Sequence[Candidate]], inventory: Inventory) -> bool:
    """Return False if the pods certainly cannot all be placed, given the free candidates of each."""
    if not all(candidates_by_pod):
        return False
    step_budget.spend(sum(map(len, candidates_by_pod)))
    pods = [_alternatives(candidates) for candidates in candidates_by_pod]
    nodes = {candidate.node for candidates in candidates_by_pod for candidate in candidates}
    free = [inventory.free[node] for node in nodes]
    return _has_enough_slots(pods, free) and _has_enough_in_total(pods, free, inventory)


def _alternatives(candidates: Sequence[Candidate]) -> _Alternatives:
    return list({candidate.device_option: candidate.need for candidate in candidates}.values())


def _has_enough_slots(pods: Sequence[_Alternatives], free: Sequence[Amounts]) -> bool:
    """Return whether, for each size of request, the nodes can hold all the pods of at least that size."""
    for resource in {name for needs in pods for name in needs[0].amounts}:
        smallest_requests = [min(need.amounts.get(resource, 0) for need in needs) for needs in pods]
        for size in set(smallest_requests) - {0}:
            slots = sum(max(node.get(resource, 0), 0) // size for node in free)
            if slots < sum(request >= size for request in smallest_requests):
                return False
    return True


def _has_enough_in_total(
    pods: Sequence[_Alternatives], free: Sequence[Amounts], inventory: Inventory
) -> bool:
    """Return whether some choice of device options is within the quotas and the nodes' summed capacity."""
    resources = {name for needs in pods for need in needs for name in need.amounts}
    limits: dict[Hashable, int] = {
        resource: sum(max(node.get(resource, 0), 0) for node in free) for resource in resources
    }
    usages_by_pod: list[list[_Usage]] = []
    for needs in pods:
        usages = []
        for need in needs:
            usage = Counter[Hashable](dict(need.amounts))
            for key, amount, remaining in _quota_usages(need, inventory):
                usage[key] = amount
                limits[key] = max(remaining, 0)
            usages.append(usage)
        usages_by_pod.append(usages)

    # Only a limit that some choice exceeds can rule a choice out.
    scarce: dict[Hashable, int] = {}
    for key, limit in limits.items():
        most = sum(max(usage[key] for usage in usages) for usages in usages_by_pod)
        if most <= limit:
            continue
        least = sum(min(usage[key] for usage in usages) for usages in usages_by_pod)
        if least > limit:
            return False
        scarce[key] = limit
    return _may_stay_within(scarce, usages_by_pod)


def _may_stay_within(limits: dict[Hashable, int], usages_by_pod: Sequence[Sequence[_Usage]]) -> bool:
    """Return False if every choice of one usage for each pod exceeds some limit."""
    remainders = {tuple(limits.values())}
    for usages in usages_by_pod:
        vectors = {tuple(usage[key] for key in limits) for usage in usages}
        step_budget.spend(len(remainders) * len(vectors))
        after_pod = (tuple(map(operator.sub, left, vector)) for left in remainders for vector in vectors)
        remainders = {left for left in after_pod if min(left, default=0) >= 0}
        if len(remainders) > _MAX_TOTALS:
            return True
    return bool(remainders)


def _quota_usages(need: Reservation, inventory: Inventory) -> Iterator[_QuotaUsage]:
    """Yield what the need counts against each limit of each quota that covers it."""
    charge = need.charge
    if charge is None:
        return
    for quota in inventory.quotas.get(charge.namespace, ()):
        if quota.covers(charge):
            for resource, remaining in quota.remaining.items():
                yield _QuotaUsage((quota.name, resource), charge.usage.get(resource, 0), remaining)
