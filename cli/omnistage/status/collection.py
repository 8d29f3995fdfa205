"""Reads a pipeline and its children, and samples their load twice. What cannot be read becomes a note."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from omnistage import pipeline_status
from omnistage_api import Json
from omnistage_api.contract import load
from omnistage_api.contract.load import GatewayLoad, StageLoad
from omnistage_operator import kube, names, observed
from omnistage_operator.autoscaling import load_metrics, scrape_targets
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget
from omnistage_operator.controller import api_client, load_scraper
from omnistage_operator.controller.load_scraper import Load

SAMPLE_SECONDS = 3.0
_SCRAPE_TIMEOUT_SECONDS = 5
_FORBIDDEN = "Load is not shown, since you may not `get` pods/proxy in this namespace."


@dataclass
class PipelineSnapshot:
    """Everything that was read from the cluster about one pipeline.

    A string in place of a load says why that load could not be read.
    """

    pipeline: Json
    state: observed.ObservedState = field(default_factory=observed.ObservedState)
    hpas: list[Json] = field(default_factory=list)
    stage_metrics: dict[ScrapeTarget, load_metrics.LoadMetrics] = field(default_factory=dict)
    """The rates between the two samples."""
    stage_loads: dict[ScrapeTarget, StageLoad | str] = field(default_factory=dict)
    """The second sample."""
    gateway_loads: dict[ScrapeTarget, GatewayLoad | str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


async def collect(name: str, namespace: str | None, context: str | None) -> PipelineSnapshot:
    async with pipeline_status.connect(name, namespace, context) as (connection, pipeline):
        return await _Collector(connection, pipeline).collect()


class _Collector:
    def __init__(self, connection: api_client.ApiClient, pipeline: Json) -> None:
        self._api = connection
        self._pipeline = pipeline
        self._namespace = pipeline["metadata"]["namespace"]
        self._snapshot = PipelineSnapshot(pipeline)

    async def collect(self) -> PipelineSnapshot:
        await self._read_children()
        self._snapshot.hpas = await self._list("HorizontalPodAutoscaler")
        await asyncio.gather(self._sample_gateways(), self._sample_stages())
        return self._snapshot

    async def _read_children(self) -> None:
        snapshot = self._snapshot
        selector = names.selector(names.labels(kube.name_of(self._pipeline)))
        children: list[Json] = []
        for kind in ("OmniStage", "Pod", "ConfigMap"):
            children += await self._list(kind, labelSelector=selector)
        served_revision = self._pipeline.get("status", {}).get("revision")
        snapshot.state = observed.ObservedState(children, served_revision)
        if snapshot.notes:
            # A list was forbidden, so a pod that seems to be missing may exist.
            return
        if message := pipeline_status.stale_status_message(self._pipeline, snapshot.state.of_kind("Pod")):
            snapshot.notes.append(message)

    async def _list(self, kind: str, **query: str) -> list[Json]:
        try:
            return [body async for body in self._api.list_objects(kind, self._namespace, **query)]
        except api_client.ApiError as error:
            if error.status != 403:
                raise
            self._snapshot.notes.append(
                f"You may not list {api_client.KINDS[kind].plural}, so those are left out."
            )
            return []

    async def _sample_gateways(self) -> None:
        pods = scrape_targets.gateway_pods(self._pipeline, self._snapshot.state)
        targets = [scrape_targets.for_gateway(pod) for pod in pods if pod.ready]
        self._snapshot.gateway_loads = await self._scrape_all(targets, GatewayLoad)

    async def _sample_stages(self) -> None:
        first_sample = await self._scrape_all(self._stage_targets(), StageLoad)
        responsive = [target for target, result in first_sample.items() if isinstance(result, StageLoad)]
        if not responsive:
            return
        await asyncio.sleep(SAMPLE_SECONDS)
        second_sample = await self._scrape_all(responsive, StageLoad)
        self._snapshot.stage_loads = second_sample
        self._snapshot.stage_metrics = load_metrics.between(first_sample, second_sample)

    def _stage_targets(self) -> list[ScrapeTarget]:
        """Return the ready stages of the served revision.

        Another revision may number its stages differently.
        """
        state = self._snapshot.state
        targets: list[ScrapeTarget] = []
        for omni_stage in scrape_targets.stages(self._pipeline, state):
            for replica in scrape_targets.replicas(omni_stage, state):
                if replica.ready and state.served_revision in (None, replica.revision):
                    targets += scrape_targets.for_replica(replica)
        return targets

    async def _scrape_all(
        self, targets: Sequence[ScrapeTarget], model: type[Load]
    ) -> dict[ScrapeTarget, Load | str]:
        results = await asyncio.gather(*(self._scrape(target, model) for target in targets))
        by_target = dict(zip(targets, results, strict=True))
        for target, result in by_target.items():
            if result == _FORBIDDEN:
                self._snapshot.notes.append(_FORBIDDEN)
            elif isinstance(result, str):
                self._snapshot.notes.append(f"The pod {target.pod} {result}.")
        return by_target

    async def _scrape(self, target: ScrapeTarget, model: type[Load]) -> Load | str:
        """Return a pod's load, read through the API server's proxy, or why it cannot be read."""
        try:
            async with asyncio.timeout(_SCRAPE_TIMEOUT_SECONDS):
                body = await self._api.proxy(self._namespace, target.pod, target.port, load.PATH)
            return model.model_validate(body)
        except TimeoutError:
            return f"did not respond in {_SCRAPE_TIMEOUT_SECONDS} s; a NetworkPolicy may block the API server"
        except ValidationError:
            return load_scraper.NOT_A_LOAD
        except api_client.ApiError as error:
            if error.status == 200:
                return load_scraper.NOT_A_LOAD
            if error.status == 403:
                return _FORBIDDEN
            return f"cannot be reached through the API server: {error}"
