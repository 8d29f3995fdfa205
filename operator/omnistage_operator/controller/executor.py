"""Carries out a plan. The order of the writes is such that a pass may end after any of them."""

import asyncio
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube
from omnistage_operator.controller import disruption_budgets
from omnistage_operator.controller.api_client import ApiClient
from omnistage_operator.controller.children import ChildClient, ChildRejectedError
from omnistage_operator.controller.link_token import LinkToken
from omnistage_operator.controller.replica_executor import ReplicaExecutor
from omnistage_operator.issues import Issue
from omnistage_operator.manifests import gateway, supporting
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision
from omnistage_operator.rollout import garbage, gateway_recovery
from omnistage_operator.rollout.drains import DrainPlan
from omnistage_operator.rollout.planner import Plan


class Done(NamedTuple):
    """What exists once a plan has been carried out."""

    placed: bool
    """Whether every role has a replica on nodes."""
    gateway: Json | None
    """The goal's Deployment, if it and all else that the goal needs are as specified."""


class PlanExecutor:
    """Makes the writes of one plan, and collects what the API server rejects in `troubles`."""

    def __init__(self, api: ApiClient, children: ChildClient, plan: Plan, evictions: DrainPlan) -> None:
        self._api, self._children, self._plan, self._evictions = api, children, plan, evictions
        self._observed = children.observed
        self._own = supporting.for_desired(plan.desired, self._observed)
        older = supporting.for_desired(plan.last_good, self._observed) if plan.last_good else {}
        self._supporting = older | self._own
        self._account: Json | None = None
        self.issues: list[Issue] = []

    async def run(self, creation: ReplicaExecutor) -> Done:
        await self._guard()
        done = Done(False, None) if self._plan.planner.specs.suspended else await self._serve(creation)
        await creation.report()
        await self._retire()
        return done

    async def ensure(self, body: Json) -> Json | None:
        try:
            return await self._children.ensure(body)
        except ChildRejectedError as error:
            self.issues = sorted([*self.issues, error.issue])
            return None

    async def _serve(self, creation: ReplicaExecutor) -> Done:
        plan, observed, step = self._plan, self._observed, self._plan.actions
        revision, own, wanted = plan.desired.revision, self._own, self._supporting
        applied = dict(zip(wanted, await asyncio.gather(*map(self.ensure, wanted.values())), strict=True))
        prepared = all(applied[key] for key in own)
        self._account = applied["ServiceAccount", revision.name("gateway")]
        starting = bool(step.batches) or any(
            not pod.ready for pod in (*observed.pods, *observed.gateway_pods)
        )
        token = LinkToken(self._api, self._children, plan.planner.now)
        self.issues += await token.ensure(revision, applied["Service", revision.name()], starting)
        # A revision that has served keeps its pods, even while an edit to its Service is being refused.
        allowed = prepared or observed.served_revision == revision.id
        owners = {name: body for (kind, name), body in applied.items() if body and kind == "OmniStage"}
        whole = await creation.run(step, owners, allowed) and allowed
        front = None
        if (whole and step.starts_revision) or garbage.needs_gateway(revision.id, observed):
            front = await self._ensure_gateway(revision)
        old = plan.last_good.revision if plan.last_good else revision
        running = any(each.live and each.revision == old.id for each in observed.replicas)
        if old.id != revision.id and (running or observed.of_kind("Deployment", old.id)):
            await self._ensure_gateway(old)
        return Done(step.placed and whole, front if prepared else None)

    async def _ensure_gateway(self, revision: Revision) -> Json | None:
        surge = {"spec": {"replicas": self._evictions.gateway_replicas(revision)}}
        recovery = gateway_recovery.deployment_layer(revision, self._account, self._observed)
        applied = await self.ensure(common.merge_layers([gateway.deployment(revision), surge, recovery]))
        before = self._observed.find("Deployment", revision.name("gateway", revision.id))
        if applied and before and applied["spec"]["template"] == before["spec"]["template"]:
            # A new count of replicas raises the generation, which would look like a rolling update.
            return before
        return applied

    async def _guard(self) -> None:
        try:
            rejections = await disruption_budgets.apply(
                self._api, self._children, self._evictions, self.ensure
            )
        except ChildRejectedError as error:
            rejections = [error.issue]
        # Unless the time of the cordon is on the pod, a drain has no deadline to report.
        self.issues += rejections or self._evictions.issues()

    async def _retire(self) -> None:
        why = "the pipeline is suspended" if self._plan.planner.specs.suspended else "its revision is retired"
        for body in garbage.unused_children(self._plan, self._supporting):
            await self._api.delete(body)
            if body["kind"] == "Pod":
                await self._children.post_event(
                    Reason.POD_DELETED, f"Deleted the pod {kube.name_of(body)}: {why}."
                )
        for pod in garbage.pods_on_lost_nodes(self._plan):
            await self._api.delete(pod.body, force=True)
            await self._children.post_event(
                Reason.NODE_LOST, f"Removed the pod {pod.name}: {pod.node} is lost.", True
            )
        for pod in gateway_recovery.isolated_pods(self._observed):
            await self._api.delete(pod.body)
            said = f"Deleted the pod {pod.name}: it cannot reach a stage that another gateway reaches."
            await self._children.post_event(Reason.POD_DELETED, said, warning=True)
