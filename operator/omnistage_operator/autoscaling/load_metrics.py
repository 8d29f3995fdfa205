"""What a stage did between two samples of its load, and whether it was short of replicas.

The autoscaler and `omnistage status` both go by `saturation`, so they name the same bottleneck.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from omnistage_api.contract.load import StageLoad
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget

Samples = Mapping[ScrapeTarget, StageLoad | str]
"""Each source's answer, or why it gave none."""

_REFUSED_SHARE = 0.01
_LATE_SHARE = 0.05
# A stage that works for less of the time in which it has a queue is held up by its feeder or its listener.
_AT_WORK = 0.5


class LoadMetrics(NamedTuple):
    """Summed over a stage's replicas."""

    replicas: int
    busy: float
    """How many replicas' worth of work it did."""
    open: float
    queued: float
    """The mean number of requests that waited for a turn."""
    admitted: float
    """This and the rest are for each second."""
    rejected: float
    chunks: float
    late_chunks: float
    seconds: float

    @property
    def wait(self) -> float:
        """The mean wait for a turn, by Little's law. It is at most the time between the samples."""
        return self.queued / max(self.admitted, max(self.queued, 1) / self.seconds)


class Saturation(NamedTuple):
    needed_replicas: float
    """An estimate of the replicas that would do."""
    why: str


def between(before: Samples, after: Samples) -> dict[ScrapeTarget, LoadMetrics]:
    """Leaves out a source that missed either sample, or whose totals stood still or began again."""
    pairs = ((source, before.get(source), last) for source, last in after.items())
    return {
        source: figures
        for source, first, last in pairs
        if isinstance(first, StageLoad) and isinstance(last, StageLoad) and (figures := _rates(first, last))
    }


def by_stage(measured: Mapping[ScrapeTarget, LoadMetrics]) -> dict[int | None, LoadMetrics]:
    grouped = defaultdict(list)
    for source, figures in measured.items():
        grouped[source.stage_id].append(figures)
    return {stage_id: _total(each) for stage_id, each in grouped.items()}


def saturation(figures: LoadMetrics, wait_limit: float) -> Saturation | None:
    """None if the stage keeps up, or if more replicas of it would not help."""
    signs, need = [], figures.busy
    if not is_blocked_by_neighbour(figures):
        if figures.wait > wait_limit:
            signs.append(f"requests wait {figures.wait:.1f} s for a turn")
            # Turns for half of the queue: some of it is a backlog, which will not come again.
            need *= 1 + figures.queued / 2 / max(figures.open - figures.queued, figures.replicas)
        if figures.rejected > _REFUSED_SHARE * (offered := figures.admitted + figures.rejected):
            signs.append(f"it refuses {figures.rejected / offered:.0%} of requests")
            need *= offered / max(figures.admitted, 1 / figures.seconds)
    if figures.late_chunks > _LATE_SHARE * figures.chunks > 0:
        late = min(figures.late_chunks / figures.chunks, 1)
        signs.append(f"{late:.0%} of its sound is late for playback")
        need = max(need, figures.replicas * (1 + late))
    return Saturation(need, ", and ".join(signs)) if signs else None


def is_blocked_by_neighbour(figures: LoadMetrics) -> bool:
    return figures.busy < _AT_WORK * min(figures.queued, figures.replicas)


def _rates(first: StageLoad, last: StageLoad) -> LoadMetrics | None:
    seconds = last.seconds - first.seconds
    if not seconds > 0 or last.admitted < first.admitted or last.refused < first.refused:
        return None

    def rate(total: str) -> float:
        return float(max(getattr(last, total) - getattr(first, total), 0) / seconds)

    figures = LoadMetrics(
        replicas=1,
        busy=min(rate("busy_seconds"), 1),
        open=(first.open + last.open) / 2,
        queued=rate("queue_seconds"),
        admitted=rate("admitted"),
        rejected=rate("refused"),
        chunks=rate("chunks"),
        late_chunks=rate("late_chunks"),
        seconds=seconds,
    )
    return figures if all(map(math.isfinite, figures)) else None


def _total(replicas: Iterable[LoadMetrics]) -> LoadMetrics:
    total = LoadMetrics(*map(sum, zip(*replicas, strict=True)))
    return total._replace(seconds=total.seconds / total.replicas)
