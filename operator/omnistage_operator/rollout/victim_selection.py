"""Victim selection: chooses the old replicas to delete so that a new replica fits."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import NamedTuple

from omnistage_operator.observed import ObservedReplica


class Victims(NamedTuple):
    """The replicas to delete, and the roles that stop serving without them."""

    victims: list[ObservedReplica]
    stopped: list[ObservedReplica]
    """One replica of each role that loses all of its protected replicas."""


def select_victims(
    candidates: Sequence[ObservedReplica],
    protected_by_role: Iterable[Sequence[ObservedReplica]],
    fits_without: Callable[[Set[ObservedReplica]], bool],
) -> Victims | None:
    """Return the candidates that must be deleted for a new replica to fit, or None if no set of them will do.

    As in kube-scheduler, assume that all are gone, and then reprieve (keep) each candidate that can stay. One
    protected replica of each role is reprieved first, if possible. The others follow in the order of
    `candidates`, so the most useful should come first.
    """
    victims = set(candidates)
    if not victims or not fits_without(victims):
        return None

    def reprieve(replica: ObservedReplica) -> bool:
        """Keep the replica if the new one fits beside it. Return whether it is kept."""
        if replica in victims and fits_without(victims - {replica}):
            victims.remove(replica)
        return replica not in victims

    stopped = []
    for protected in protected_by_role:
        if victims.issuperset(protected) and not any(reprieve(replica) for replica in protected):
            stopped.append(protected[0])
    for replica in candidates:
        reprieve(replica)
    return Victims([replica for replica in candidates if replica in victims], stopped)
