"""The operator's metrics. Gauges are read at each scrape, so no series outlives its pipeline."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from omnistage_api import Json

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_WAIT_SECONDS = (1, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 2 * 3600, 4 * 3600, 12 * 3600, 24 * 3600)

RECONCILES = Counter("omnistage_operator_reconciles", "Reconciles of a pipeline.", ["outcome"])
RECONCILE_SECONDS = Histogram(
    "omnistage_operator_reconcile_seconds", "The duration of a reconcile.", buckets=_SECONDS
)
PLACEMENTS = Counter("omnistage_operator_placements", "Reconciles that had replicas to place.", ["outcome"])
PLACEMENT_SECONDS = Histogram(
    "omnistage_operator_placement_seconds", "The planning time of such a reconcile.", buckets=_SECONDS
)
PLACEMENT_RETRIES = Counter(
    "omnistage_operator_placement_retries", "Plans made for waiting pipelines because capacity had appeared."
)
QUEUE_WAIT_SECONDS = Histogram(
    "omnistage_scheduler_queue_wait_seconds",
    "The time from when a pipeline joined the queue until it was placed.",
    buckets=_WAIT_SECONDS,
)
PREEMPTIONS = Counter("omnistage_scheduler_preemptions", "Victims of preemption.", ["scope"])
MOVES = Counter("omnistage_scheduler_moves", "Moves of a replica for a waiting pipeline.", ["outcome"])
# A rate misses the first count of a series that did not start at zero.
for _outcome in ("done", "api_error", "timeout", "error"):
    RECONCILES.labels(_outcome)
for _outcome in ("placed", "no_room"):
    PLACEMENTS.labels(_outcome)
for _scope in ("pipeline", "replicas", "pod"):
    PREEMPTIONS.labels(_scope)
for _outcome in ("started", "completed", "abandoned"):
    MOVES.labels(_outcome)


class ControllerState(Protocol):
    """What the probes and the metrics read from the controller."""

    @property
    def backlog(self) -> int: ...

    @property
    def is_stuck(self) -> bool: ...

    def conditions(self) -> Iterable[tuple[str, str, Json]]:
        """Yield the conditions of all pipelines, each with its pipeline's namespace and name."""


class StateCollector(Collector):
    """Collects the gauges from the controller's current state."""

    def __init__(self, controller: ControllerState, is_leader: Callable[[], bool]) -> None:
        self._controller = controller
        self._is_leader = is_leader

    def collect(self) -> Iterator[GaugeMetricFamily]:
        is_leader = self._is_leader()
        yield GaugeMetricFamily("omnistage_operator_leader", "Whether this replica is the leader.", is_leader)
        yield GaugeMetricFamily(
            "omnistage_operator_queue_depth",
            "Pipelines whose reconcile is due or in progress.",
            self._controller.backlog,
        )
        gauge = GaugeMetricFamily(
            "omnistage_pipeline_condition",
            "Whether a pipeline's condition is true.",
            labels=["pipeline_namespace", "pipeline", "condition", "reason"],
        )
        # A former leader has old conditions, which would hide those that the new leader reports.
        if is_leader:
            for namespace, name, condition in self._controller.conditions():
                labels = [namespace, name, condition["type"], condition["reason"]]
                gauge.add_metric(labels, condition["status"] == "True")
        yield gauge
