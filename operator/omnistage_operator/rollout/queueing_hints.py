"""Whether a change of capacity could let a waiting pipeline place more replicas.

As with kube-scheduler's queueing hints, the test is much cheaper than a plan, and errs only toward "yes". A
placement that is possible now, and was not before, must use a resource that has grown, on a node where the
pipeline could have run short of it. So the test looks only at the nodes that have changed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.quotas import Quota
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.placement import filters
from omnistage_operator.placement.candidates import Candidate
from omnistage_operator.rollout.planner import Planner

# This bounds the work of the test. If more nodes have changed, the answer is "yes".
_MAX_NODES = 64

_Key = TypeVar("_Key")


class CapacityIncrease(NamedTuple):
    """What has become available between two inventories."""

    free_before: Mapping[str, Amounts]
    """What was free on each node that has gained something. The amounts are empty for a node that is new or
    has changed."""
    quota_namespaces: frozenset[str]
    """The namespaces in which a quota allows more than it did."""
    volume_claims: frozenset[NamespacedName]
    """The PersistentVolumeClaims that have changed, or that are mounted by different pods than before."""

    @property
    def is_empty(self) -> bool:
        return not (self.free_before or self.quota_namespaces or self.volume_claims)

    def followed_by(self, later: "CapacityIncrease") -> "CapacityIncrease":
        """Return the two increases as one."""
        free_before = {**later.free_before, **self.free_before}
        for name, free in later.free_before.items():
            if not free:
                free_before[name] = free
        return CapacityIncrease(
            free_before,
            self.quota_namespaces | later.quota_namespaces,
            self.volume_claims | later.volume_claims,
        )


def increase_between(before: Inventory, after: Inventory) -> CapacityIncrease:
    free_before: dict[str, Amounts] = {}
    for name in after.free.changed_since(before.free):
        if before.nodes.get(name) != after.nodes[name]:
            free_before[name] = {}
        elif _has_grown(before.free[name], after.free[name]):
            free_before[name] = before.free[name]
    namespaces = frozenset(
        namespace
        for namespace in _changed_keys(before.quotas, after.quotas)
        if _is_looser(before.quotas.get(namespace, ()), after.quotas.get(namespace, ()))
    )
    claims = _changed_keys(before.volumes, after.volumes) | _changed_keys(before.mounts, after.mounts)
    return CapacityIncrease(free_before, namespaces, frozenset(filter(after.volumes.__contains__, claims)))


def on_nodes(names: Iterable[str]) -> CapacityIncrease:
    """Return an increase of anything on these nodes, as when a nomination gives them up."""
    return CapacityIncrease({name: {} for name in names}, frozenset(), frozenset())


def concerns_devices(increase: CapacityIncrease, inventory: Inventory) -> bool:
    """Return whether a device has been freed, or a node with free devices has changed."""
    return any(
        inventory.free[name][offer.pool] > before.get(offer.pool, 0)
        for name, before in increase.free_before.items()
        for offer in inventory.nodes[name].devices.counts
    )


def could_help(increase: CapacityIncrease, planner: Planner, inventory: Inventory) -> bool:
    """Return whether the planner might place more than it did before the increase."""
    desired_states = planner.specs.buildable
    revision = desired_states[0].revision
    namespace = revision.pipeline.metadata.namespace
    if namespace in increase.quota_namespaces or len(increase.free_before) > _MAX_NODES:
        return True
    if planner.specs.quota:
        # A flavor's tolerations can open nodes that the units below cannot use.
        return True
    unit_counts = Counter(_units(desired_states))
    for unit in unit_counts if increase.volume_claims else ():
        if any(not increase.volume_claims.isdisjoint(option.reservation.volumes) for option in unit.options):
            return True
    for name in increase.free_before.keys() & inventory.nodes.keys():
        one_node = inventory.restricted_to([name])
        # The pipeline may delete its own replicas to free capacity.
        usable = one_node.without_pipeline((namespace, revision.name())).free[name]
        candidates = {
            unit: list(filters.feasible_candidates(unit, one_node, planner.rejections))
            for unit in unit_counts
        }
        relieved = _relieved_shortages(
            candidates, unit_counts, increase.free_before[name], inventory.free[name]
        )
        for unit_candidates in candidates.values():
            for candidate in unit_candidates:
                need = candidate.need.amounts
                if not relieved.isdisjoint(need) and not amounts.first_shortage(need, usable):
                    return True
    return False


def _units(desired_states: Sequence[DesiredState]) -> Iterator[PlacementUnit]:
    """Yield each unit once for each replica that may be wanted of it."""
    for desired in desired_states:
        for role in desired.roles:
            for _ in range(max(desired.replica_count(role), 1)):
                yield from role.units


def _relieved_shortages(
    candidates: Mapping[PlacementUnit, Sequence[Candidate]],
    unit_counts: Mapping[PlacementUnit, int],
    before: Amounts,
    after: Amounts,
) -> set[str]:
    """Return the resources of one node that have grown, and that would not have sufficed for every unit."""
    demand: Counter[str] = Counter()
    for unit, unit_candidates in candidates.items():
        largest: Counter[str] = Counter()
        for candidate in unit_candidates:
            largest |= Counter(candidate.need.amounts)
        for resource, amount in largest.items():
            demand[resource] += amount * unit_counts[unit]
    if not before:
        return set(demand)
    return {
        resource
        for resource, amount in demand.items()
        if before.get(resource, 0) < min(amount, after.get(resource, 0))
    }


def _changed_keys(before: Mapping[_Key, object], after: Mapping[_Key, object]) -> set[_Key]:
    """Return the keys that were added, removed or changed. Inventories share the objects that are not."""
    if before is after:
        return set()
    replaced = (key for key, value in after.items() if before.get(key) is not value)
    return {key for key in replaced if before.get(key) != after[key]} | (before.keys() - after.keys())


def _has_grown(before: Amounts, after: Amounts) -> bool:
    return before != after and any(amount > before.get(name, 0) for name, amount in after.items())


def _is_looser(before: Sequence[Quota], after: Sequence[Quota]) -> bool:
    """Return whether any of a namespace's quotas is gone, covers other things, or has more left."""
    current = {quota.name: quota for quota in after}
    for old in before:
        new = current.get(old.name)
        if not new or new.scopes != old.scopes or new.remaining.keys() != old.remaining.keys():
            return True
        if _has_grown(old.remaining, new.remaining):
            return True
    return False
