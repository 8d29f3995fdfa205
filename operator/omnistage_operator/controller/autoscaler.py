"""Carries out `scaling`: asks the pods of each pipeline that autoscales, and writes its OmniStages' counts.

It reads only what the watches tell it. A write names the version that it was decided on, so a view that lags
can never undo another's `kubectl scale`.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import aiohttp

from omnistage_api import Json
from omnistage_api.contract.load import GatewayLoad, StageLoad
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube, names
from omnistage_operator.autoscaling import recommender, scaling_inputs
from omnistage_operator.autoscaling.scaling_inputs import AutoscaledPipeline, ScalingInputs
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller import load_scraper
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.children import ChildClient
from omnistage_operator.observed import ObservedState

logger = logging.getLogger(__name__)

KINDS = ("OmniPipeline", "OmniStage", "Pod", "HorizontalPodAutoscaler")

_ASLEEP_SECONDS = 1
_LONGEST_SECONDS = 5
_REPEAT_SECONDS = 1800


@dataclass
class _Role:
    scaler: recommender.Recommender
    told: dict[str, float] = field(default_factory=dict)
    """When each warning was last posted."""

    def is_news(self, warning: str, now: float) -> bool:
        self.told = {said: when for said, when in self.told.items() if now - when < _REPEAT_SECONDS}
        return self.told.setdefault(warning, now) == now


class Autoscaler:
    """Keeps each pipeline's watched objects, and scales the OmniStages that have `autoscaling`."""

    def __init__(self, api: ApiClient, clock: Callable[[], float] = time.monotonic) -> None:
        self._api, self._clock = api, clock
        self._groups: dict[NamespacedName, dict[str, Json]] = defaultdict(dict)
        """Each pipeline and its children, by uid. A namespace's HPAs are under the empty name."""
        self._homes: dict[str, NamespacedName] = {}

    def see(self, body: Json, gone: bool = False) -> None:
        if body["kind"] not in KINDS:
            return
        uid = body["metadata"]["uid"]
        if home := self._homes.pop(uid, None):
            del self._groups[home][uid]
            if not self._groups[home]:
                del self._groups[home]
        if not gone and (home := _home(body)):
            self._homes[uid], self._groups[home][uid] = home, body

    def pipeline_of(self, uid: str) -> NamespacedName | None:
        """Return the pipeline that a watched pod or OmniStage belongs to."""
        return self._homes.get(uid)

    async def run(self) -> None:
        """Until cancelled. Each pipeline has a task, so that one's silent pods delay no other's waking."""
        following: dict[NamespacedName, asyncio.Task[None]] = {}
        async with load_scraper.connect() as session, asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(_ASLEEP_SECONDS)
                following = {key: task for key, task in following.items() if not task.done()}
                for key in filter(self.survey, self._groups.keys() - following.keys()):
                    following[key] = tasks.create_task(self._follow(key, session))

    def survey(self, key: NamespacedName) -> AutoscaledPipeline | None:
        """None unless the pipeline autoscales now."""
        bodies = list(self._groups.get(key, {}).values())
        pipeline = next((each for each in bodies if each["kind"] == "OmniPipeline"), None)
        if not pipeline or kube.is_terminating(pipeline):
            return None
        hpas = list(self._groups.get((key[0], ""), {}).values())
        survey = AutoscaledPipeline(pipeline, ObservedState(bodies), hpas)
        return survey if survey.stages else None

    async def _follow(self, key: NamespacedName, session: aiohttp.ClientSession) -> None:
        roles: dict[str, _Role] = {}
        due = self._clock()
        while survey := self.survey(key):
            if self._clock() >= due or not all(stage["spec"]["replicas"] for stage in survey.stages):
                due = self._clock() + _LONGEST_SECONDS
                try:
                    roles = await self._pass(survey, session, roles)
                except Exception:
                    logger.exception("%s/%s: cannot autoscale; will try again", *key)
                else:
                    intervals = (
                        recommender.interval(scaling_inputs.policy(stage)) for stage in survey.stages
                    )
                    due = min(due, self._clock() + min(intervals))
            await asyncio.sleep(_ASLEEP_SECONDS)

    async def _pass(
        self, survey: AutoscaledPipeline, session: aiohttp.ClientSession, known: dict[str, _Role]
    ) -> dict[str, _Role]:
        samples, gateways = await asyncio.gather(
            load_scraper.ask(session, survey.stage_targets(), StageLoad),
            load_scraper.ask(session, survey.gateway_targets(), GatewayLoad),
        )
        roles, now = {}, self._clock()
        async with asyncio.TaskGroup() as writes:
            for stage in survey.stages:
                uid, observed = stage["metadata"]["uid"], survey.inputs_for(stage, samples, gateways)
                roles[uid] = known.get(uid) or _Role(recommender.Recommender(observed, now))
                writes.create_task(self._act(survey.pipeline, stage, roles[uid], observed, now))
        return roles

    async def _act(
        self, pipeline: Json, stage: Json, role: _Role, observed: ScalingInputs, now: float
    ) -> None:
        count, why = role.scaler.decide(observed, now)
        name, tell = kube.name_of(stage), ChildClient(self._api, pipeline, datetime.now(UTC)).post_event
        if count != observed.replicas:
            version = {"resourceVersion": stage["metadata"]["resourceVersion"]}
            try:
                await self._api.patch(stage, {"metadata": version, "spec": {"replicas": count}})
            except ApiError as error:
                why = "" if error.status in (404, 409) else f"the API server did not take a change: {error}"
            else:
                await tell(Reason.SCALED, f"Scaled {name} from {observed.replicas} to {count}: {why}.")
                return
        if why and role.is_news(why, now):
            await tell(Reason.NOT_SCALED, f"Left {name} at {observed.replicas}: {why}.", warning=True)


def _home(body: Json) -> NamespacedName | None:
    namespace = body["metadata"].get("namespace", "")
    if body["kind"] == "OmniPipeline":
        return namespace, names.child(kube.name_of(body))
    if body["kind"] == "HorizontalPodAutoscaler":
        return namespace, ""
    label = kube.label(body, names.PIPELINE)
    return (namespace, label) if label else None
