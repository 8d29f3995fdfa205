"""Polls each pipeline's gateways for what they can reach, and has the pipeline reconciled when that changes.

A reconcile reads the last responses, and waits for a gateway only in a new leader's first poll. Each pipeline
has at most one poll in flight, to at most `_MAX_PODS` pods. `load_scraper` limits each response's time and
size.
"""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta

import aiohttp

from omnistage_api import Json
from omnistage_api.contract.load import GatewayLoad
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube
from omnistage_operator.autoscaling import scrape_targets
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller import load_scraper
from omnistage_operator.health import reachability
from omnistage_operator.health.reachability import GatewayReport
from omnistage_operator.observed import GatewayHealth, ObservedState

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_INTERVAL = timedelta(seconds=5)
_FIRST_POLL_SECONDS = 3
# A gateway that misses a poll or two keeps its last report. After that, its state is unknown.
_REPORT_LIFETIME = timedelta(seconds=15)
_MAX_PODS = 64
_REASONS = (Reason.DISCOVERY_FAILED, Reason.STAGE_UNREACHABLE)


class GatewayReports:
    """The last reports of one pipeline's gateways. A reconcile says which pods to ask, and reads them."""

    def __init__(self) -> None:
        self._observed = ObservedState()
        self._was_ready = False
        self._targets: dict[ScrapeTarget, tuple[str, bool]] = {}
        """The uid of each pod to ask, and whether it is ready."""
        self._reports: dict[ScrapeTarget, GatewayReport] = {}
        self._health = GatewayHealth()
        self._next_poll: datetime | None = None
        self._polled = asyncio.Event()

    async def observe_health(self, observed: ObservedState, pipeline: Json) -> ObservedState:
        """Return `observed` with the health of its gateways, and have those polled again soon.

        If the status reports a fault and no poll has been made yet, this waits a few seconds for one.
        """
        self._follow(observed, pipeline)
        # A new leader must not clear a fault that the last one reported, only to report it again.
        conditions = (kube.condition(pipeline, name) for name in ("Ready", "Degraded"))
        if self._targets and any(condition.get("reason") in _REASONS for condition in conditions):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._polled.wait(), _FIRST_POLL_SECONDS)
        self._polled.set()
        self._health = self._assess()
        return dataclasses.replace(observed, gateway_health=self._health)

    def is_due(self, now: datetime) -> bool:
        return bool(self._targets) and (self._next_poll is None or now >= self._next_poll)

    async def poll(self, session: aiohttp.ClientSession, now: datetime) -> bool:
        """Ask the gateways. Return whether their health differs from what the last reconcile was given."""
        self._next_poll = now + _INTERVAL
        asked = self._targets
        responses = await load_scraper.ask(session, list(asked), GatewayLoad)
        for target, response in responses.items():
            is_current = self._targets.get(target) == asked[target]
            if is_current and isinstance(response, GatewayLoad) and response.reachability:
                self._reports[target] = GatewayReport(response.reachability, now, bool(response.wanted))
        self._reports = {
            target: report for target, report in self._reports.items() if now - report.time < _REPORT_LIFETIME
        }
        self._polled.set()
        health = self._assess()
        if health.connecting or health.issues:
            self._next_poll = now + timedelta(seconds=1)
        return health != self._health

    def _follow(self, observed: ObservedState, pipeline: Json) -> None:
        targets: dict[ScrapeTarget, tuple[str, bool]] = {}
        for pod in scrape_targets.gateway_pods(pipeline, observed):
            if pod.live and pod.status.get("podIP") and len(targets) < _MAX_PODS:
                targets[scrape_targets.for_gateway(pod)] = pod.uid, pod.ready
        # What a pod reported before it turned ready is out of date.
        unchanged = {target for target, state in targets.items() if self._targets.get(target) == state}
        self._reports = {target: report for target, report in self._reports.items() if target in unchanged}
        self._targets = targets
        self._observed = observed
        self._was_ready = kube.condition(pipeline, "Ready").get("status") == "True"
        self._next_poll = None

    def _assess(self) -> GatewayHealth:
        by_uid = {self._targets[target][0]: report for target, report in self._reports.items()}
        return reachability.assess(self._observed, by_uid, self._was_ready)


async def run(
    pipelines: Callable[[], Mapping[NamespacedName, GatewayReports]],
    enqueue: Callable[[NamespacedName], None],
) -> None:
    """Poll the gateways of the `pipelines` until cancelled, and `enqueue` those whose health has changed."""
    in_flight: set[NamespacedName] = set()

    async def poll(key: NamespacedName, reports: GatewayReports, now: datetime) -> None:
        try:
            if await reports.poll(session, now):
                enqueue(key)
        except Exception:
            logger.exception("%s/%s: cannot poll its gateways; will try again", *key)
        finally:
            in_flight.discard(key)

    async with load_scraper.connect() as session, asyncio.TaskGroup() as tasks:
        while True:
            now = datetime.now(UTC)
            for key, reports in pipelines().items():
                if key not in in_flight and reports.is_due(now):
                    in_flight.add(key)
                    tasks.create_task(poll(key, reports, now))
            await asyncio.sleep(_TICK_SECONDS)
