"""What a role has needed of late. Scaling down rests on this, so whatever is not known counts as needed."""

import math
from collections.abc import Collection

from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator.autoscaling.load_metrics import LoadMetrics

# Fewer replicas are enough if they would be no busier than this, and the queue is well below its limit.
_HEADROOM = 0.7
_SHORT_WAIT = 0.5
# These two are in multiples of `scaleDownSeconds`.
_MEMORY = 12
_MOST_PATIENCE = 8


class StabilizationWindow:
    def __init__(self, count: int, now: float) -> None:
        self._needed = {count: now}
        """When each count was last needed."""
        self._short: dict[int, tuple[float, float]] = {}
        """For a count that fell short, the requests that came in a second, and when."""
        self._patience = 1
        self._removed: float | None = None

    def need(self, count: int, now: float) -> None:
        self._needed[count] = now

    def fell_short(self, count: int, stages: Collection[LoadMetrics], now: float) -> None:
        """Sound can be late on replicas that are far from busy, whose work alone would not keep the next."""
        self._short[count] = _rate(stages), now

    def changed(self, policy: Autoscaling, before: int, after: int, now: float) -> None:
        """Each time that replicas have to be brought back soon, the next removal waits twice as long."""
        if after < before:
            self._removed = now
            return
        self.need(after, now)
        if self._removed is not None:
            regretted = now - self._removed < _MEMORY * policy.scale_down_seconds
            self._patience = min(2 * self._patience, _MOST_PATIENCE) if regretted else 1
            self._removed = None

    def note(self, policy: Autoscaling, count: int, stages: Collection[LoadMetrics], now: float) -> None:
        """Take the figures of an interval in which every replica answered, and none was short."""
        need = max(_need(policy, each) for each in stages)
        for short, (rate, when) in self._short.items():
            if now - when < _MEMORY * policy.scale_down_seconds and _rate(stages) > _HEADROOM * rate:
                need = max(need, short + 1)
        self.need(min(need, count), now)

    def span(self, policy: Autoscaling) -> int:
        """For how many seconds fewer replicas must have been enough."""
        return self._patience * policy.scale_down_seconds

    def enough(self, policy: Autoscaling, now: float) -> int:
        recent = (count for count, when in self._needed.items() if now - when < self.span(policy))
        return max(1, policy.min_replicas, *recent)


def _need(policy: Autoscaling, stage: LoadMetrics) -> int:
    # One long job keeps a replica wholly busy, and would gain nothing from a second.
    requests = max(math.floor(stage.open + stage.admitted * stage.seconds), math.ceil(stage.busy))
    need = min(math.ceil(stage.busy / _HEADROOM), requests)
    return max(need, stage.replicas) if stage.wait > _SHORT_WAIT * policy.queue_wait_seconds else need


def _rate(stages: Collection[LoadMetrics]) -> float:
    """While every client sits in the queue, none is admitted, which is no sign of a light load."""
    return max(max(each.admitted, each.queued / each.seconds) for each in stages)
