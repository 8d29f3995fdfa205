"""The operator's metrics. Gauges are read at each scrape, so no series outlives its pipeline."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Protocol, get_args

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from omnistage_api import Json
from omnistage_api.v1alpha1.status import WaitingFor
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.fleet import device_counts, waiting
from omnistage_operator.fleet.waiting import QueueEntry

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

    def pipelines(self) -> list[Json]:
        """Return the OmniPipelines that the operator serves."""

    def inventory(self) -> Inventory:
        """Return the capacity that no pod uses."""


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
        # A former leader has an old state, which would hide what the new leader reports.
        if not is_leader:
            return
        pipelines = self._controller.pipelines()
        inventory = self._controller.inventory()
        queue = waiting.in_queue_order(pipelines, inventory.priority_classes)
        yield _condition_gauge(pipelines)
        yield from _device_gauges(inventory, queue)
        yield from _queue_gauges(queue, datetime.now(UTC))


def _condition_gauge(pipelines: list[Json]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(
        "omnistage_pipeline_condition",
        "Whether a pipeline's condition is true.",
        labels=["pipeline_namespace", "pipeline", "condition", "reason"],
    )
    for pipeline in pipelines:
        metadata = pipeline["metadata"]
        for condition in pipeline.get("status", {}).get("conditions", []):
            labels = [metadata["namespace"], metadata["name"], condition["type"], condition["reason"]]
            gauge.add_metric(labels, condition["status"] == "True")
    return gauge


def _device_gauges(inventory: Inventory, queue: list[QueueEntry]) -> list[GaugeMetricFamily]:
    by_state = GaugeMetricFamily(
        "omnistage_scheduler_devices", "Devices by state.", labels=["platform", "product", "state"]
    )
    fragmented = GaugeMetricFamily(
        "omnistage_scheduler_fragmented_devices",
        "Free cards on nodes where other cards of that product are used or reserved.",
        labels=["platform", "product"],
    )
    for product, counts in device_counts.by_product(device_counts.by_node(inventory, queue)).items():
        for state in ("used", "reserved", "free", "unavailable"):
            by_state.add_metric([*product, state], getattr(counts, state))
        fragmented.add_metric(product, counts.fragmented)
    return [by_state, fragmented]


def _queue_gauges(queue: list[QueueEntry], now: datetime) -> list[GaugeMetricFamily]:
    length = GaugeMetricFamily(
        "omnistage_scheduler_queue_length", "Pipelines in the queue.", labels=["waiting_for"]
    )
    for waiting_for in get_args(WaitingFor):
        length.add_metric([waiting_for], sum(entry.status.waiting_for == waiting_for for entry in queue))
    earliest = min((entry.since for entry in queue), default=now)
    longest_wait = GaugeMetricFamily(
        "omnistage_scheduler_longest_wait_seconds",
        "The longest time that a pipeline in the queue has waited.",
        (now - earliest).total_seconds(),
    )
    return [length, longest_wait]
