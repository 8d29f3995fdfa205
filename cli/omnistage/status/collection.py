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
_PATIENCE_SECONDS = 5
_FORBIDDEN = "Load is not shown, since you may not `get` pods/proxy in this namespace."


@dataclass
class PipelineSnapshot:
    """All that was read from the cluster about one pipeline."""

    pipeline: Json
    seen: observed.ObservedState = field(default_factory=observed.ObservedState)
    hpas: list[Json] = field(default_factory=list)
    measured: dict[ScrapeTarget, load_metrics.LoadMetrics] = field(default_factory=dict)
    last: dict[ScrapeTarget, StageLoad | str] = field(default_factory=dict)
    gateways: dict[ScrapeTarget, GatewayLoad | str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


async def gather(name: str, namespace: str | None, context: str | None) -> PipelineSnapshot:
    async with pipeline_status.opened(name, namespace, context) as (connection, pipeline):
        return await _Reader(connection, pipeline).read()


class _Reader:
    def __init__(self, connection: api_client.ApiClient, pipeline: Json) -> None:
        self._api, self._namespace = connection, pipeline["metadata"]["namespace"]
        self._found = PipelineSnapshot(pipeline)

    async def read(self) -> PipelineSnapshot:
        found, pipeline = self._found, self._found.pipeline
        selector = names.selector(names.labels(kube.name_of(pipeline)))
        children = [
            await self._list(kind, labelSelector=selector) for kind in ("OmniStage", "Pod", "ConfigMap")
        ]
        served = pipeline.get("status", {}).get("revision")
        found.seen = observed.ObservedState([body for each in children for body in each], served)
        # With a note by now, the pods may be missing only from what this user may list.
        if not found.notes and (stale := pipeline_status.stale_status(pipeline, found.seen.of_kind("Pod"))):
            found.notes.append(stale)
        found.hpas = await self._list("HorizontalPodAutoscaler")
        gateways = [
            scrape_targets.for_gateway(pod)
            for pod in scrape_targets.gateway_pods(pipeline, found.seen)
            if pod.ready
        ]
        found.gateways, _ = await asyncio.gather(self._ask(gateways, GatewayLoad), self._measure())
        return found

    async def _measure(self) -> None:
        """Only the revision that is shown, since another may number its stages differently."""
        found = self._found
        stages = scrape_targets.stages(found.pipeline, found.seen)
        ready = (
            each for stage in stages for each in scrape_targets.replicas(stage, found.seen) if each.ready
        )
        shown = (each for each in ready if found.seen.served_revision in (None, each.revision))
        before = await self._ask(
            [source for each in shown for source in scrape_targets.for_replica(each)], StageLoad
        )
        if answering := [source for source, answer in before.items() if isinstance(answer, StageLoad)]:
            await asyncio.sleep(SAMPLE_SECONDS)
            found.last = await self._ask(answering, StageLoad)
            found.measured = load_metrics.between(before, found.last)

    async def _list(self, kind: str, **query: str) -> list[Json]:
        try:
            return [body async for body in self._api.list_objects(kind, self._namespace, **query)]
        except api_client.ApiError as error:
            if error.status != 403:
                raise
            self._found.notes.append(
                f"You may not list {api_client.KINDS[kind].plural}, so those are left out."
            )
            return []

    async def _ask(self, asked: Sequence[ScrapeTarget], kind: type[Load]) -> dict[ScrapeTarget, Load | str]:
        answers = dict(zip(asked, await asyncio.gather(*(self._one(e, kind) for e in asked)), strict=True))
        for source, answer in answers.items():
            if isinstance(answer, str):
                self._found.notes.append(
                    answer if answer == _FORBIDDEN else f"The pod {source.pod} {answer}."
                )
        return answers

    async def _one(self, source: ScrapeTarget, kind: type[Load]) -> Load | str:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return kind.model_validate(
                    await self._api.proxy(self._namespace, source.pod, source.port, load.PATH)
                )
        except TimeoutError:
            return f"did not answer in {_PATIENCE_SECONDS} s; a NetworkPolicy may keep the API server out"
        except ValidationError:
            return load_scraper.NOT_A_LOAD
        except api_client.ApiError as error:
            known = {200: load_scraper.NOT_A_LOAD, 403: _FORBIDDEN}
            return known.get(error.status, f"cannot be reached through the API server: {error}")
