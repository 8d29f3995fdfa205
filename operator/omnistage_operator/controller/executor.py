"""Carries out a plan. The writes are in such an order that a reconcile may end after any of them.

1. The disruption budgets, so that they protect the new pods from the start.
2. The objects that pods depend on: OmniStages, Services, ConfigMaps and the pipeline token.
3. The replicas.
4. The gateway Deployments.
5. The deletion of what is not needed any more.
"""

import asyncio
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube
from omnistage_operator.controller import disruption_budgets
from omnistage_operator.controller.children import ChildClient, ChildRejectedError
from omnistage_operator.controller.pipeline_token import PipelineToken
from omnistage_operator.controller.replica_executor import ReplicaExecutor
from omnistage_operator.issues import Issue
from omnistage_operator.manifests import supporting
from omnistage_operator.revisions import Revision
from omnistage_operator.rollout import garbage, gateway_recovery, gateways
from omnistage_operator.rollout.drains import DrainPlan
from omnistage_operator.rollout.planner import Plan


class ExecutionResult(NamedTuple):
    """What exists once a plan has been carried out."""

    placed: bool
    """Whether every role has a replica on nodes."""
    gateway: Json | None
    """The desired revision's Deployment, if it and all the revision's supporting objects are up to date."""
    obstacle: Issue | None = None
    """Set if the desired revision can have no pods, because an object that they depend on was rejected."""


class PlanExecutor:
    """Makes the writes of one plan, and collects the API server's rejections in `issues`."""

    def __init__(
        self, children: ChildClient, plan: Plan, drain_plan: DrainPlan, replicas: ReplicaExecutor
    ) -> None:
        self._children = children
        self._plan = plan
        self._drain_plan = drain_plan
        self._replicas = replicas
        self._desired_objects = supporting.for_desired(plan.desired, plan.observed)
        last_good_objects = supporting.for_desired(plan.last_good, plan.observed) if plan.last_good else {}
        self._supporting_objects = last_good_objects | self._desired_objects
        self.issues: list[Issue] = []

    async def run(self) -> ExecutionResult:
        await self._apply_disruption_budgets()
        if self._plan.specs.suspended:
            result = ExecutionResult(placed=False, gateway=None)
        else:
            result = await self._apply_workloads()
        await self._replicas.post_events()
        await self._delete_garbage()
        return result

    async def ensure(self, body: Json) -> Json | None:
        """Create or update a child, and return it. If it is rejected, add to `issues` and return None."""
        try:
            return await self._children.ensure(body)
        except ChildRejectedError as error:
            self.issues = sorted([*self.issues, error.issue])
            return None

    async def _apply_disruption_budgets(self) -> None:
        try:
            rejections = await disruption_budgets.apply(self._children, self._drain_plan, self.ensure)
        except ChildRejectedError as error:
            rejections = [error.issue]
        # Unless the time of the cordon is on the pod, a drain has no deadline to report.
        self.issues += rejections or self._drain_plan.issues()

    async def _apply_workloads(self) -> ExecutionResult:
        plan = self._plan
        observed = plan.observed
        revision = plan.desired.revision

        results = await asyncio.gather(*(self.ensure(body) for body in self._supporting_objects.values()))
        applied = dict(zip(self._supporting_objects, results, strict=True))
        is_supported = all(applied[key] for key in self._desired_objects)
        # A revision that has served keeps its pods, even while an edit to its Service is being rejected.
        may_create = is_supported or observed.served_revision == revision.id
        obstacle = None if may_create else self.issues[0]

        has_unready_pods = any(not pod.ready for pod in (*observed.pods, *observed.gateway_pods))
        pods_need_token = bool(plan.actions.batches) or has_unready_pods
        token = PipelineToken(self._children, plan.now)
        self.issues += await token.ensure(revision, applied["Service", revision.name()], pods_need_token)

        omni_stages = {name: body for (kind, name), body in applied.items() if body and kind == "OmniStage"}
        created = await self._replicas.run(plan.actions, omni_stages, only_repair=not may_create)
        created_required_replicas = created and may_create

        account = applied["ServiceAccount", revision.name("gateway")]
        gateway = None
        if gateways.desired_needs_gateway(plan, created_required_replicas):
            gateway = await self._ensure_gateway(revision, account)
        if outgoing := gateways.outgoing_revision(plan):
            await self._ensure_gateway(outgoing, account)
        return ExecutionResult(
            placed=plan.actions.placed and created_required_replicas,
            gateway=gateway if is_supported else None,
            obstacle=obstacle,
        )

    async def _ensure_gateway(self, revision: Revision, account: Json | None) -> Json | None:
        applied = await self.ensure(gateways.deployment(revision, self._plan, self._drain_plan, account))
        before = self._plan.observed.find("Deployment", revision.name("gateway", revision.id))
        if applied and before and applied["spec"]["template"] == before["spec"]["template"]:
            # A new count of replicas raises the generation, which would look like a rolling update.
            return before
        return applied

    async def _delete_garbage(self) -> None:
        api = self._children.api
        events = self._children.events
        specs = self._plan.specs
        reason = "its revision is retired"
        if specs.suspended:
            reason = "Kueue has evicted the pipeline" if specs.suspension else "the pipeline is suspended"
        for body in garbage.unused_children(self._plan, self._supporting_objects):
            await api.delete(body)
            if body["kind"] == "Pod":
                await events.normal(Reason.POD_DELETED, f"Deleted the pod {kube.name_of(body)}: {reason}.")
        for pod in garbage.pods_on_lost_nodes(self._plan):
            await api.delete(pod.body, force=True)
            await events.warning(Reason.NODE_LOST, f"Removed the pod {pod.name}: {pod.node} is lost.")
        for pod in gateway_recovery.isolated_pods(self._plan.observed):
            await api.delete(pod.body)
            message = f"Deleted the pod {pod.name}: it cannot reach a stage that another gateway reaches."
            await events.warning(Reason.POD_DELETED, message)
