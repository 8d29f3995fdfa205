"""Carries out a plan. The order of the writes is such that a pass may end after any of them."""

import asyncio
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import observed
from omnistage_operator.changes import gateway_recovery, retirement
from omnistage_operator.changes.evictions import Evictions
from omnistage_operator.changes.planning import Plan
from omnistage_operator.controller import disruption
from omnistage_operator.controller.api import Api
from omnistage_operator.controller.children import Children, RefusedError
from omnistage_operator.controller.creation import Creation
from omnistage_operator.controller.link_token import LinkToken
from omnistage_operator.manifests import common, gateway, support
from omnistage_operator.troubles import Trouble
from omnistage_operator.wanted.goals import Goal
from omnistage_operator.wanted.revisions import Revision


class Done(NamedTuple):
    """What exists once a plan has been carried out."""

    placed: bool
    """Whether every role has a replica on nodes."""
    gateway: Json | None
    """The goal's Deployment, if it and all else that the goal needs are as specified."""


class Acting:
    """Makes the writes of one plan, and collects what the API server rejects in `troubles`."""

    def __init__(self, api: Api, children: Children, plan: Plan, evictions: Evictions) -> None:
        self._api, self._children, self._plan, self._evictions = api, children, plan, evictions
        self._seen = children.seen
        self._account: Json | None = None
        self.troubles: list[Trouble] = []

    async def run(self, creation: Creation) -> Done:
        await self._guard()
        done = Done(False, None) if self._plan.planner.course.suspended else await self._serve(creation)
        await creation.report()
        await self._retire()
        return done

    async def ensure(self, body: Json) -> Json | None:
        try:
            return await self._children.ensure(body)
        except RefusedError as error:
            self.troubles = sorted([*self.troubles, error.trouble])
            return None

    async def _serve(self, creation: Creation) -> Done:
        plan, seen, step = self._plan, self._seen, self._plan.step
        revision, own = plan.goal.revision, self._support(plan.goal)
        older = self._support(plan.fallback) if plan.fallback else {}
        wanted = older | own
        applied = dict(zip(wanted, await asyncio.gather(*map(self.ensure, wanted.values())), strict=True))
        prepared = all(applied[key] for key in own)
        self._account = applied["ServiceAccount", revision.name("gateway")]
        starting = bool(step.batches) or any(not pod.ready for pod in (*seen.pods, *seen.gateway_pods))
        token = LinkToken(self._api, self._children, plan.planner.now)
        self.troubles += await token.ensure(revision, applied["Service", revision.name()], starting)
        # A revision that has served keeps its pods, even while an edit to its Service is being refused.
        allowed = prepared or seen.served == revision.id
        owners = {name: body for (kind, name), body in applied.items() if body and kind == "OmniStage"}
        whole = await creation.run(step, owners, allowed) and allowed
        front = None
        if (whole and step.starts) or retirement.needs_gateway(revision.id, seen):
            front = await self._ensure_gateway(revision)
        old = plan.fallback.revision if plan.fallback else revision
        running = any(each.live and each.revision == old.id for each in seen.replicas)
        if old.id != revision.id and (running or seen.of_kind("Deployment", old.id)):
            await self._ensure_gateway(old)
        return Done(step.placed and whole, front if prepared else None)

    def _support(self, goal: Goal) -> dict[tuple[str, str], Json]:
        bodies = [
            *goal.stages.values(),
            *support.objects(goal.revision, bool(goal.dormant(self._seen)), self._seen),
        ]
        return {(body["kind"], observed.name_of(body)): body for body in bodies}

    async def _ensure_gateway(self, revision: Revision) -> Json | None:
        surge = {"spec": {"replicas": self._evictions.gateway_replicas(revision)}}
        recovery = gateway_recovery.deployment_layer(revision, self._account, self._seen)
        applied = await self.ensure(common.layered([gateway.deployment(revision), surge, recovery]))
        before = self._seen.find("Deployment", revision.name("gateway", revision.id))
        if applied and before and applied["spec"]["template"] == before["spec"]["template"]:
            # A new count of replicas raises the generation, which would look like a rolling update.
            return before
        return applied

    async def _guard(self) -> None:
        try:
            rejections = await disruption.apply(self._api, self._children, self._evictions, self.ensure)
        except RefusedError as error:
            rejections = [error.trouble]
        # Unless the time of the cordon is on the pod, a drain has no deadline to report.
        self.troubles += rejections or self._evictions.troubles()

    async def _retire(self) -> None:
        why = (
            "the pipeline is suspended" if self._plan.planner.course.suspended else "its revision is retired"
        )
        for body in retirement.retired(self._plan):
            await self._api.delete(body)
            if body["kind"] == "Pod":
                await self._children.tell(
                    Reason.POD_DELETED, f"Deleted the pod {observed.name_of(body)}: {why}."
                )
        for pod in retirement.stranded(self._plan):
            await self._api.delete(pod.body, force=True)
            await self._children.tell(
                Reason.NODE_LOST, f"Removed the pod {pod.name}: {pod.node} is lost.", True
            )
        for pod in gateway_recovery.isolated_pods(self._seen):
            await self._api.delete(pod.body)
            said = f"Deleted the pod {pod.name}: it cannot reach a stage that another gateway reaches."
            await self._children.tell(Reason.POD_DELETED, said, warning=True)
