"""One pass over one pipeline: observe, plan, act, report. It may be cut short at any point and run again."""

import asyncio
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from omnistage_api import Json, loading
from omnistage_api.errors import ManifestError
from omnistage_api.pipeline import OmniPipeline
from omnistage_api.status import PipelineStatus, Reason
from omnistage_operator import inventory, observed, refusals, revisions, rollout, status, units
from omnistage_operator.controller.api import Api, ApiError
from omnistage_operator.controller.children import Children, RefusedError
from omnistage_operator.controller.ledger import Ledger
from omnistage_operator.manifests import gateway, support
from omnistage_operator.observed import Pod
from omnistage_operator.settings import Settings
from omnistage_operator.troubles import Trouble

_FIRST_BACKOFF = timedelta(seconds=5)
_LAST_BACKOFF = timedelta(seconds=60)


class Setback(NamedTuple):
    """A pod that the API server would not create. Trying again at once would churn its siblings."""

    trouble: Trouble
    version: tuple[str, int]
    at: datetime
    backoff: timedelta


@dataclass
class Memory:
    """What passes remember for each other. All of it only delays retries, so a restart may lose it."""

    stuck_since: dict[str, datetime] = field(default_factory=dict)
    setback: Setback | None = None
    failures: int = 0
    wants_room: bool = False
    wants_time: bool = False
    """Whether something is awaited that no watch will report."""


class Pass:
    def __init__(
        self, api: Api, ledger: Ledger, settings: Settings, body: Json, memory: Memory, now: datetime
    ) -> None:
        self._api, self._ledger, self._settings = api, ledger, settings
        self._body, self._memory, self._now = body, memory, now
        self._generation: int = body["metadata"]["generation"]
        self._before = PipelineStatus.model_validate(body.get("status", {}))
        self._children = Children(api, body, now)
        self._troubles: list[Trouble] = []

    async def run(self) -> None:
        await self._children.observe(self._before.revision)
        seen = self._children.seen
        self._memory.wants_room = self._memory.wants_time = False
        try:
            pipeline = loading.parse(self._body)
        except ManifestError as error:
            report = status.of_invalid(error.problems, seen)
        else:
            report = await self._converge(pipeline)
        await self._publish(status.updated(self._before, report, self._generation, self._now))
        for stage in seen.of_kind("OmniStage"):
            await self._publish_stage(stage)

    async def _converge(self, pipeline: OmniPipeline) -> status.Report:
        seen = self._children.seen
        revision = revisions.target(pipeline, self._settings, seen)
        stages = {
            unit: support.stage(revision, unit, seen.find("OmniStage", revision.name(unit.name)))
            for unit in units.of(revision)
        }
        standing = self._before.refusals if self._before.observed_generation == self._generation else []
        verdict = refusals.review(seen.pods, standing, self._memory.stuck_since, self._now)
        self._memory.stuck_since = verdict.stuck_since
        # A revision that has served keeps its pods, even while an edit to its Service is being refused.
        placed = False
        supported = all([await self._ensure(body) for body in support.objects(revision)])
        applied = {unit: body for unit, wanted in stages.items() if (body := await self._ensure(wanted))}
        if len(applied) == len(stages) and (supported or seen.served == revision.id):
            placed = await self._roll(revision, applied, verdict)
        pending = any(pod.status.get("phase") == "Pending" for pod in (*seen.pods, *seen.gateway_pods))
        draining = any(map(observed.is_leaving, seen.of_kind("Deployment")))
        self._memory.wants_time |= pending or draining or bool(verdict.refusals)
        report = status.of_valid(revision, stages, seen, placed, self._troubles)
        return report._replace(fields=report.fields | {"refusals": verdict.refusals})

    async def _roll(
        self, revision: revisions.Revision, stages: dict[units.Unit, Json], verdict: refusals.Verdict
    ) -> bool:
        """Take the next step. Returns whether every unit has a pod after it."""
        seen, key = self._children.seen, (revision.pipeline.metadata.namespace, revision.name())
        nodes, holds = self._ledger.nodes, self._ledger.holds
        refused = {(each.stage, each.node): each.message for each in verdict.refusals}

        def plan() -> rollout.Step:
            others = inventory.Inventory.of(nodes, (hold for hold in holds if hold.pipeline != key))
            return rollout.next_step(revision, stages, seen, others, refused, verdict.refused)

        step = await asyncio.to_thread(plan)
        self._troubles += step.troubles
        self._memory.wants_room = bool(step.troubles)
        for pod in verdict.refused:
            said = f"The pod {pod.name} was refused on {pod.node}: {refused.get((pod.stage, pod.node), '')}"
            await self._children.tell(Reason.NODE_REFUSED, said, warning=True)
        for pod, why in step.delete.items():
            await self._delete(pod, why)
        if step.together or step.further or any(not pod.ready for pod in (*seen.pods, *seen.gateway_pods)):
            await self._ensure_token(revision)
        created = await self._create_pods(revision, step)
        if rollout.needs_gateway(revision, seen):
            await self._ensure(gateway.deployment(revision))
        for body in rollout.retired(revision, stages, seen, self._now):
            if body["kind"] == "Pod":
                await self._delete(Pod(body), "its revision is retired")
            else:
                await self._api.delete(body)
        return step.placed and (created or not step.together)

    async def _create_pods(self, revision: revisions.Revision, step: rollout.Step) -> bool:
        """Returns whether the pods that belong together were created."""
        version, setback = (revision.id, self._generation), self._memory.setback
        if not (step.together or step.further) or (setback and setback.version != version):
            setback = self._memory.setback = None
        if setback and self._now < setback.at + setback.backoff:
            self._troubles.append(setback.trouble)
            self._memory.wants_time = True
            return False
        made: list[Pod] = []
        try:
            for body in (*step.together, *step.further):
                made.append(Pod(await self._children.create(body)))
                self._ledger.see(made[-1].body)
        except RefusedError as error:
            backoff = min(setback.backoff * 2, _LAST_BACKOFF) if setback else _FIRST_BACKOFF
            self._memory.setback = Setback(error.trouble, version, self._now, backoff)
            self._memory.wants_time = True
            self._troubles.append(error.trouble)
            # With pods that were to make way still there, what was made has nowhere to run either.
            if len(made) < len(step.together) or step.make_way:
                for pod in (*made, *step.siblings):
                    await self._api.delete(pod.body)
                return False
        for pod in made:
            await self._children.tell(Reason.POD_CREATED, f"Pinned the pod {pod.name} to {pod.node}.")
        for pod in step.make_way:
            await self._delete(pod, "its successor has no room beside it")
        return True

    async def _ensure(self, body: Json) -> Json | None:
        try:
            return await self._children.ensure(body)
        except RefusedError as error:
            self._troubles.append(error.trouble)
            return None

    async def _ensure_token(self, revision: revisions.Revision) -> None:
        """The operator may create Secrets but not read them, so it learns that this one exists by trying."""
        try:
            await self._children.create(support.token(revision, secrets.token_hex()))
        except RefusedError as error:
            self._troubles.append(error.trouble)
        except ApiError as error:
            if error.status != 409:
                raise

    async def _delete(self, pod: Pod, why: str) -> None:
        await self._api.delete(pod.body)
        await self._children.tell(Reason.POD_DELETED, f"Deleted the pod {pod.name}: {why}.")

    async def _publish(self, after: PipelineStatus) -> None:
        await self._children.write_status(self._body, after.wire())
        was = {each.type: each.reason for each in self._before.conditions}
        for each in after.conditions:
            notable = each.status == "True" and each.type in ("Ready", "Degraded")
            if notable and each.reason != was.get(each.type):
                await self._children.tell(each.reason, each.message, warning=each.type == "Degraded")

    async def _publish_stage(self, stage: Json) -> None:
        try:
            await self._children.write_status(stage, status.of_stage(stage, self._children.seen).wire())
        except ApiError as error:
            # This very pass may have retired it.
            if error.status not in (404, 409):
                raise
