"""Runs autoscaling: scrapes the pods of each pipeline that autoscales, and writes its OmniStages' counts.

It reads only from the informer cache. A write has the resourceVersion that it was decided on, so a cache that
is behind can never undo someone's `kubectl scale`.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import aiohttp

from omnistage_api import Json
from omnistage_api.contract.load import GatewayLoad, StageLoad
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube
from omnistage_operator.autoscaling import recommender, scaling_inputs
from omnistage_operator.autoscaling.scaling_inputs import AutoscaledPipeline, ScalingInputs
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller import load_scraper
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.events import EventRecorder
from omnistage_operator.controller.pipeline_informer import PipelineInformer
from omnistage_operator.observed import ObservedState

logger = logging.getLogger(__name__)

_TICK_SECONDS = 1
"""How often a pipeline is scraped while one of its stages is scaled to zero."""
_MAX_INTERVAL_SECONDS = 5
_REPEAT_WARNING_SECONDS = 1800


@dataclass
class _StageState:
    recommender: recommender.Recommender
    warned_at: dict[str, float] = field(default_factory=dict)
    """When each warning was last posted."""

    def should_warn(self, warning: str, now: float) -> bool:
        """Return whether the warning has not been posted recently, and record that it is posted."""
        self.warned_at = {
            text: moment for text, moment in self.warned_at.items() if now - moment < _REPEAT_WARNING_SECONDS
        }
        return self.warned_at.setdefault(warning, now) == now


class Autoscaler:
    """Scales the OmniStages that have `autoscaling`."""

    def __init__(
        self, api: ApiClient, informer: PipelineInformer, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api = api
        self._informer = informer
        self._clock = clock

    async def run(self) -> None:
        """Scale until cancelled. Each pipeline has a task, so that its slow pods delay no other pipeline."""
        running: dict[NamespacedName, asyncio.Task[None]] = {}
        async with load_scraper.connect() as session, asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                running = {key: task for key, task in running.items() if not task.done()}
                for key in self._informer.keys() - running.keys():
                    if self.autoscaled_pipeline(key):
                        running[key] = tasks.create_task(self._keep_scaling(key, session))

    def autoscaled_pipeline(self, key: NamespacedName) -> AutoscaledPipeline | None:
        """Return the pipeline with its children, or None unless it autoscales at this moment."""
        pipeline = self._informer.pipeline(key)
        if not pipeline:
            return None
        observed = ObservedState(self._informer.objects(key))
        autoscaled = AutoscaledPipeline(pipeline, observed, self._informer.hpas(key[0]))
        return autoscaled if autoscaled.stages else None

    async def _keep_scaling(self, key: NamespacedName, session: aiohttp.ClientSession) -> None:
        states: dict[str, _StageState] = {}
        due = self._clock()
        while autoscaled := self.autoscaled_pipeline(key):
            is_at_zero = not all(stage["spec"]["replicas"] for stage in autoscaled.stages)
            if is_at_zero or self._clock() >= due:
                due = self._clock() + _MAX_INTERVAL_SECONDS
                try:
                    states = await self._scale_pipeline(autoscaled, session, states)
                except Exception:
                    logger.exception("%s/%s: cannot autoscale; will try again", *key)
                else:
                    policies = (scaling_inputs.policy(stage) for stage in autoscaled.stages)
                    due = min(due, self._clock() + min(map(recommender.interval, policies)))
            await asyncio.sleep(_TICK_SECONDS)

    async def _scale_pipeline(
        self, autoscaled: AutoscaledPipeline, session: aiohttp.ClientSession, earlier: dict[str, _StageState]
    ) -> dict[str, _StageState]:
        """Scrape the pods and scale each stage once. Return the state of each OmniStage, by uid."""
        stage_loads, gateway_loads = await asyncio.gather(
            load_scraper.ask(session, autoscaled.stage_targets(), StageLoad),
            load_scraper.ask(session, autoscaled.gateway_targets(), GatewayLoad),
        )
        states = {}
        now = self._clock()
        async with asyncio.TaskGroup() as writes:
            for stage in autoscaled.stages:
                uid = stage["metadata"]["uid"]
                inputs = autoscaled.inputs_for(stage, stage_loads, gateway_loads)
                states[uid] = earlier.get(uid) or _StageState(recommender.Recommender(inputs, now))
                writes.create_task(self._scale_stage(autoscaled.pipeline, stage, states[uid], inputs, now))
        return states

    async def _scale_stage(
        self, pipeline: Json, stage: Json, state: _StageState, inputs: ScalingInputs, now: float
    ) -> None:
        count, reason = state.recommender.decide(inputs, now)
        name = kube.name_of(stage)
        events = EventRecorder(self._api, pipeline, datetime.now(UTC))
        if count != inputs.replicas:
            version = {"resourceVersion": stage["metadata"]["resourceVersion"]}
            try:
                await self._api.patch(stage, {"metadata": version, "spec": {"replicas": count}})
            except ApiError as error:
                if error.status in (404, 409):
                    return
                reason = f"the API server did not accept the change: {error}"
            else:
                await events.normal(
                    Reason.SCALED, f"Scaled {name} from {inputs.replicas} to {count}: {reason}."
                )
                return
        if reason and state.should_warn(reason, now):
            await events.warning(Reason.NOT_SCALED, f"Left {name} at {inputs.replicas}: {reason}.")
