"""The scale-down stabilization window: the replica counts that one OmniStage has recently needed.

As in the HorizontalPodAutoscaler, a stage scales down only to the highest count in the window. During an
interval whose load is not known, all its replicas count as needed.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator.autoscaling.load_metrics import LoadMetrics

# Fewer replicas are enough if they would be no busier than this, and if the queue wait is no more than this
# fraction of its limit.
_TARGET_UTILIZATION = 0.7
_SHORT_WAIT_FRACTION = 0.5
# These two are multiples of `scaleDownSeconds`: for how long a saturation or a scale-down is remembered, and
# the length of the longest window.
_HISTORY_FACTOR = 12
_MAX_WINDOW_FACTOR = 8


class _PastSaturation(NamedTuple):
    request_rate: float
    time: float


class StabilizationWindow:
    """The replica counts that one OmniStage recently needed.

    The window grows each time that a scale-down has to be undone.
    """

    def __init__(self, replicas: int, now: float) -> None:
        self._last_needed = {replicas: now}
        """When each replica count was last needed."""
        self._saturations: dict[int, _PastSaturation] = {}
        """The last saturation at each replica count."""
        self._window_factor = 1
        self._scaled_down_at: float | None = None

    def record_need(self, replicas: int, now: float) -> None:
        self._last_needed[replicas] = now

    def record_saturation(self, replicas: int, stages: Collection[LoadMetrics], now: float) -> None:
        """Remember the request rate at which this many replicas were too few.

        Audio can be late on replicas that are far from busy. If only utilization counted, a replica that was
        added because of late audio would be removed again.
        """
        self._saturations[replicas] = _PastSaturation(_request_rate(stages), now)

    def record_scaling(self, policy: Autoscaling, before: int, after: int, now: float) -> None:
        """Record a change of the count. If it undoes a recent scale-down, the window doubles."""
        if after < before:
            self._scaled_down_at = now
            return
        self.record_need(after, now)
        if self._scaled_down_at is None:
            return
        if _is_recent(self._scaled_down_at, policy, now):
            self._window_factor = min(2 * self._window_factor, _MAX_WINDOW_FACTOR)
        else:
            self._window_factor = 1
        self._scaled_down_at = None

    def record_load(
        self, policy: Autoscaling, replicas: int, stages: Collection[LoadMetrics], now: float
    ) -> None:
        """Record the load of an interval in which every replica responded, and no stage was saturated."""
        needed = max(_needed_replicas(policy, stage) for stage in stages)
        request_rate = _request_rate(stages)
        for too_few, past in self._saturations.items():
            if _is_recent(past.time, policy, now) and request_rate > _TARGET_UTILIZATION * past.request_rate:
                needed = max(needed, too_few + 1)
        self.record_need(min(needed, replicas), now)

    def seconds(self, policy: Autoscaling) -> int:
        """Return the length of the window: for how long fewer replicas must have been enough."""
        return self._window_factor * policy.scale_down_seconds

    def stabilized_replicas(self, policy: Autoscaling, now: float) -> int:
        """Return the highest count that was needed within the window, but at least 1 and `minReplicas`."""
        window = self.seconds(policy)
        recent = (replicas for replicas, time in self._last_needed.items() if now - time < window)
        return max(1, policy.min_replicas, *recent)


def _is_recent(time: float, policy: Autoscaling, now: float) -> bool:
    return now - time < _HISTORY_FACTOR * policy.scale_down_seconds


def _needed_replicas(policy: Autoscaling, stage: LoadMetrics) -> int:
    # One long request keeps a replica fully busy, and would gain nothing from a second replica.
    request_count = max(math.floor(stage.in_flight + stage.admitted * stage.seconds), math.ceil(stage.busy))
    needed = min(math.ceil(stage.busy / _TARGET_UTILIZATION), request_count)
    if stage.wait > _SHORT_WAIT_FRACTION * policy.queue_wait_seconds:
        return max(needed, stage.replicas)
    return needed


def _request_rate(stages: Collection[LoadMetrics]) -> float:
    """Return the requests per second.

    Queued requests count too, because no new request is admitted while all clients wait.
    """
    return max(max(stage.admitted, stage.queued / stage.seconds) for stage in stages)
