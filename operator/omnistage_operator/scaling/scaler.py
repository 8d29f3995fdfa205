"""Decides one OmniStage's count from its situations over time. It does no I/O, and reads no clock.

Load is judged an interval at a time. Two strained intervals in a row add replicas at once; replicas go only
when `history` has found them spare for a long while. A new Scaler knows nothing, and so removes nothing.
"""

import math
from typing import NamedTuple

from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator.scaling import figures
from omnistage_operator.scaling.figures import Figures, Strain
from omnistage_operator.scaling.history import History
from omnistage_operator.scaling.situations import Situation

_SILENT_INTERVALS = 3
# A queue that has shrunk to less than this is being worked off by the replicas that there are.
_SHRINKING = 0.98


class Decision(NamedTuple):
    replicas: int
    why: str = ""
    """For a count that stays, it is set only if the pipeline's owner should hear of it."""


def interval(policy: Autoscaling) -> float:
    """Long enough for a wait of more than `queueWaitSeconds` to show in it."""
    return max(min(policy.scale_down_seconds / 3, 10), 2, 2 * policy.queue_wait_seconds)


class Scaler:
    def __init__(self, first: Situation, now: float) -> None:
        self._count = self._asked = first.replicas
        self._history = History(first.replicas, now)
        self._opened, self._opening = now, first.samples
        self._strained: dict[int | None, Figures] = {}
        """The stages that were short in the last interval."""
        self._up_since = self._heard = now
        self._stands_until = -math.inf
        self._stale: str | None = None

    def decide(self, seen: Situation, now: float) -> Decision:
        self._follow(seen, now)
        decision = self._bounded(seen) or self._asleep(seen, now) or self._by_load(seen, now)
        if seen.rival and (seen.replicas or not seen.wanted):
            # An HPA leaves a count of 0 alone, so nobody else would wake the stage.
            self._history = History(seen.replicas, now)
            decision = Decision(seen.replicas, f"the HorizontalPodAutoscaler {seen.rival} is in charge of it")
        elif not decision.why and now - self._heard >= _SILENT_INTERVALS * interval(seen.policy):
            decision = Decision(seen.replicas, f"its load is unknown, as {seen.silence or self._stale}")
        if decision.replicas != seen.replicas:
            self._asked = decision.replicas
        return decision

    def _follow(self, seen: Situation, now: float) -> None:
        if seen.waking or not self._count:
            # The client that woke it may have given up. It gets `idleSeconds` from now to come back.
            self._up_since = now
        if seen.replicas != self._count:
            if seen.replicas != self._asked:
                self._stands_until = now + seen.policy.scale_down_seconds
                self._history = History(seen.replicas, now)
            elif seen.replicas and self._count:
                self._history.changed(seen.policy, self._count, seen.replicas, now)
            else:
                self._history = History(seen.replicas, now)
            self._strained, self._stale = {}, None
            self._count = self._asked = seen.replicas
        if not seen.silence and not self._stale:
            self._heard = now

    def _bounded(self, seen: Situation) -> Decision | None:
        if seen.replicas < seen.policy.min_replicas:
            return Decision(seen.policy.min_replicas, "that is its minReplicas")
        if seen.replicas > seen.policy.max_replicas:
            return Decision(seen.policy.max_replicas, "that is its maxReplicas")
        return None

    def _asleep(self, seen: Situation, now: float) -> Decision | None:
        if not seen.replicas:
            return Decision(1, "a request wants it") if seen.wanted else Decision(0)
        if seen.policy.min_replicas or not seen.may_sleep or now < self._stands_until:
            return None
        if min(seen.idle_seconds, now - self._up_since) >= seen.policy.idle_seconds:
            return Decision(0, f"the pipeline has had no request for {seen.policy.idle_seconds} s")
        return None

    def _by_load(self, seen: Situation, now: float) -> Decision:
        if now - self._opened < interval(seen.policy):
            return Decision(seen.replicas)
        measured = figures.between(self._opening, seen.samples)
        whole = bool(measured) and measured.keys() == seen.samples.keys() == self._opening.keys()
        steady = seen.samples.keys() == self._opening.keys() and not seen.rolling
        stale = (source for source in seen.samples if source in self._opening and source not in measured)
        self._stale = next((f"the totals of {source.pod} do not advance" for source in stale), None)
        self._opened, self._opening = now, seen.samples
        stages, before = figures.by_stage(measured), self._strained
        found = {key: figures.strain(each, seen.policy.queue_wait_seconds) for key, each in stages.items()}
        strains = {key: strain for key, strain in found.items() if strain}
        self._strained = {key: stages[key] for key in strains if steady}
        if whole and steady and not strains:
            self._history.note(seen.policy, seen.replicas, stages.values(), now)
            return self._down(seen, now)
        self._history.need(seen.replicas, now)
        lasting = [strains[key] for key, each in self._strained.items() if _lasts(before.get(key), each)]
        if not lasting:
            return Decision(seen.replicas)
        self._history.fell_short(seen.ready, stages.values(), now)
        return self._up(seen, max(lasting), now)

    def _up(self, seen: Situation, strain: Strain, now: float) -> Decision:
        count, most, ready = seen.replicas, seen.policy.max_replicas, seen.ready
        if ready + seen.failing < count or now < self._stands_until:
            return Decision(count)
        if count == most:
            return Decision(count, "it is a bottleneck, but that is its maxReplicas")
        if seen.failing > ready:
            return Decision(count, "it is a bottleneck, but most of its replicas keep failing")
        # Clients that retry make the need look larger than it is, so one step at most doubles, or adds two.
        more = min(max(math.ceil(strain.need) - ready, 1), max(ready, 2))
        return Decision(min(count + more, most), strain.why)

    def _down(self, seen: Situation, now: float) -> Decision:
        enough = self._history.enough(seen.policy, now)
        if enough >= seen.replicas:
            return Decision(seen.replicas)
        return Decision(enough, f"that would have been enough for {self._history.span(seen.policy)} s")


def _lasts(before: Figures | None, now: Figures) -> bool:
    """Requests stay with their replica, so a backlog outlives the shortage that caused it."""
    return before is not None and now.queued >= _SHRINKING * before.queued
