"""Load metrics: what a stage did between two samples of its counters, and whether it is saturated.

The autoscaler and `omnistage status` both use `saturation`, so they name the same bottleneck.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from omnistage_api.contract.load import StageLoad
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget

Samples = Mapping[ScrapeTarget, StageLoad | str]
"""Each target's response to a scrape, or why it gave none."""

_MAX_REJECTED_FRACTION = 0.01
_MAX_LATE_FRACTION = 0.05
# A stage that works for less than this fraction of the time in which it has a queue is blocked, either by its
# upstream stage or by the client that reads its output.
_MIN_BUSY_FRACTION = 0.5


class LoadMetrics(NamedTuple):
    """The load during one interval, of one replica or summed over a stage's replicas."""

    replicas: int
    busy: float
    """The utilization, as the number of fully busy replicas that would do the same work."""
    in_flight: float
    """The mean number of requests in flight."""
    queued: float
    """The mean number of requests in the queue."""
    admitted: float
    """Requests admitted per second."""
    rejected: float
    """Requests rejected per second."""
    chunks: float
    """Audio chunks per second."""
    late_chunks: float
    """Audio chunks per second that were too late for playback."""
    seconds: float
    """The length of the interval."""

    @property
    def wait(self) -> float:
        """The mean queue wait in seconds, by Little's law. It is at most the length of the interval."""
        return self.queued / max(self.admitted, max(self.queued, 1) / self.seconds)


class Saturation(NamedTuple):
    """The evidence that a stage has too few replicas."""

    needed_replicas: float
    """An estimate of how many replicas would be enough."""
    why: str


def between(before: Samples, after: Samples) -> dict[ScrapeTarget, LoadMetrics]:
    """Return each target's load between two scrapes.

    A target is left out if it missed either scrape, if its serving time did not advance, or if a counter was
    reset. An idle target is kept.
    """
    by_target = {}
    for target, last in after.items():
        first = before.get(target)
        if not isinstance(first, StageLoad) or not isinstance(last, StageLoad):
            continue
        if metrics := _rates(first, last):
            by_target[target] = metrics
    return by_target


def by_stage(by_target: Mapping[ScrapeTarget, LoadMetrics]) -> dict[int | None, LoadMetrics]:
    """Return the sum over each stage's replicas, by stage id."""
    grouped = defaultdict(list)
    for target, metrics in by_target.items():
        grouped[target.stage_id].append(metrics)
    return {stage_id: _total(replicas) for stage_id, replicas in grouped.items()}


def saturation(metrics: LoadMetrics, wait_limit: float) -> Saturation | None:
    """Return why the stage needs more replicas, or None if it keeps up or if more would not help."""
    symptoms = []
    needed = metrics.busy
    if not is_blocked_by_neighbour(metrics):
        if metrics.wait > wait_limit:
            symptoms.append(f"requests wait {metrics.wait:.1f} s in the queue")
            # Add capacity for only half of the queue, because part of the queue is a backlog that will not
            # recur.
            running = max(metrics.in_flight - metrics.queued, metrics.replicas)
            needed *= 1 + metrics.queued / 2 / running
        offered = metrics.admitted + metrics.rejected
        if metrics.rejected > _MAX_REJECTED_FRACTION * offered:
            symptoms.append(f"it rejects {metrics.rejected / offered:.0%} of requests")
            needed *= offered / max(metrics.admitted, 1 / metrics.seconds)
    if metrics.chunks > 0 and metrics.late_chunks > _MAX_LATE_FRACTION * metrics.chunks:
        late_fraction = min(metrics.late_chunks / metrics.chunks, 1)
        symptoms.append(f"{late_fraction:.0%} of its audio is late for playback")
        needed = max(needed, metrics.replicas * (1 + late_fraction))
    return Saturation(needed, ", and ".join(symptoms)) if symptoms else None


def is_blocked_by_neighbour(metrics: LoadMetrics) -> bool:
    """Return whether the stage has a queue only because it waits for its input or for its reader."""
    return metrics.busy < _MIN_BUSY_FRACTION * min(metrics.queued, metrics.replicas)


def _rates(first: StageLoad, last: StageLoad) -> LoadMetrics | None:
    seconds = last.seconds - first.seconds
    if not seconds > 0 or last.admitted < first.admitted or last.refused < first.refused:
        return None

    def rate(counter: str) -> float:
        return float(max(getattr(last, counter) - getattr(first, counter), 0) / seconds)

    metrics = LoadMetrics(
        replicas=1,
        busy=min(rate("busy_seconds"), 1),
        in_flight=(first.open + last.open) / 2,
        queued=rate("queue_seconds"),
        admitted=rate("admitted"),
        rejected=rate("refused"),
        chunks=rate("chunks"),
        late_chunks=rate("late_chunks"),
        seconds=seconds,
    )
    return metrics if all(map(math.isfinite, metrics)) else None


def _total(replicas: Iterable[LoadMetrics]) -> LoadMetrics:
    """Return the sum of each field, except that `seconds` is the mean."""
    total = LoadMetrics(*map(sum, zip(*replicas, strict=True)))
    return total._replace(seconds=total.seconds / total.replicas)
