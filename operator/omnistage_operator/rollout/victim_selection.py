"""Which old replicas must go for a new one to fit: no more than need to, and the least useful.

It starts with all of them gone, and gives back each one that the new replica can do without.
"""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import NamedTuple

from omnistage_operator.observed import ObservedReplica


class Victims(NamedTuple):
    victims: list[ObservedReplica]
    stopped: list[ObservedReplica]
    """For each stage that it leaves with no replica, one of those that it had."""


def select_victims(
    candidates: Sequence[ObservedReplica],
    vital: Iterable[Sequence[ObservedReplica]],
    fits: Callable[[Set[ObservedReplica]], bool],
) -> Victims | None:
    """The most useful `candidates` come first. Of each group in `vital`, one should be kept."""
    victims = set(candidates)
    if not victims or not fits(victims):
        return None

    def spared(replica: ObservedReplica) -> bool:
        if replica in victims and fits(victims - {replica}):
            victims.remove(replica)
        return replica not in victims

    stopped = [group[0] for group in vital if victims >= set(group) and not any(map(spared, group))]
    return Victims([each for each in candidates if not spared(each)], stopped)
