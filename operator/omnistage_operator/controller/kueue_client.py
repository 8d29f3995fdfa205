"""Reads Kueue's state for one reconcile, and writes the pipeline's Workloads. `kueue` makes the decisions."""

import dataclasses
from collections.abc import Sequence
from datetime import datetime

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube, names
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.children import ChildClient, ChildRejectedError
from omnistage_operator.issues import Issue
from omnistage_operator.kueue import changes, evictions, gated_pods, pod_sets, workloads
from omnistage_operator.kueue.evictions import Evictions
from omnistage_operator.kueue.quota import AdmittedQuota
from omnistage_operator.kueue.workloads import PodSetId
from omnistage_operator.rollout.planner import Plan, Planner

_NOT_INSTALLED = Issue(
    Reason.KUEUE_MISSING,
    f"The pipeline has the label {names.QUEUE}, but the cluster does not serve Workloads of "
    f"{names.KUEUE}/{names.KUEUE_VERSION}. No new stage pod is created. Install Kueue, or remove the "
    "label.",
)


class KueueClient:
    """One reconcile's reads and writes of Kueue's objects. Most pipelines need none."""

    def __init__(
        self, children: ChildClient, pipeline: Json, priority_of: changes.PriorityLookup, now: datetime
    ) -> None:
        self._children = children
        self._api = children.api
        self._pipeline = pipeline
        self._priority_of = priority_of
        self._now = now
        self._queue = kube.label(pipeline, names.QUEUE)
        self.is_missing = bool(self._queue) and "Workload" not in self._api.kinds
        """Whether the pipeline has the queue label, and Kueue is not installed."""

    async def with_quota(self, planner: Planner) -> Planner:
        """Return the planner with the admitted quota, and with what Kueue has evicted."""
        if not self._queue:
            return planner
        listing = self._api.list_objects("ResourceFlavor")
        flavors = {kube.name_of(body): body.get("spec", {}) async for body in listing}
        specs = planner.specs._replace(
            quota=AdmittedQuota(self._queue, workloads.of_pipeline(planner.observed), flavors)
        )
        to_delete, stop = self._evictions()
        if stop and not specs.suspended:
            specs = specs._replace(suspended=True, suspension=stop)
        return dataclasses.replace(planner, specs=specs, to_delete={**planner.to_delete, **to_delete})

    async def apply(self, plan: Plan) -> list[Issue]:
        """Write the Workloads that the plan needs, and no others. Return what the pipeline waits for."""
        for body in gated_pods.overdue(plan.observed, self._now):
            await self._api.patch(body, {"metadata": {"annotations": {names.UNRESERVED: "true"}}})
        if self.is_missing:
            return [_NOT_INSTALLED]
        flavors = plan.specs.quota.flavors if plan.specs.quota else {}
        needs = plan.actions.quota_needs
        gangs = needs.requests_with([layout.quota_needs for layout in plan.alternatives])
        requests = [pod_sets.alternatives(choices, plan.inventory, flavors) for choices in gangs]
        needed = needs.kept | workloads.pod_sets_of(plan.actions.planned_replicas)
        return await self._write(requests, needed, keeps_evicted=self._evictions().stop is not None)

    async def apply_without_plan(self) -> None:
        """Obey evictions, and give unused quota back, for a pipeline whose pods cannot be built."""
        observed = self._children.observed
        to_delete, stop = self._evictions()
        for replica in [replica for replica in observed.replicas if replica.live] if stop else to_delete:
            for pod in replica.pods:
                await self._api.delete(pod.body)
        await self._write(requests=[], needed=set(), keeps_evicted=True)

    def _evictions(self) -> Evictions:
        observed = self._children.observed
        if not self._queue or self.is_missing:
            return Evictions({})
        return evictions.review(workloads.of_pipeline(observed), observed)

    async def _write(
        self, requests: Sequence[Sequence[list[Json]]], needed: set[PodSetId], keeps_evicted: bool
    ) -> list[Issue]:
        for pod in self._children.observed.pods if not self._queue else ():
            if pod.live and kube.annotation(pod.body, names.POD_SET):
                # If the label comes back, the pod must not look like one whose Workload someone has deleted.
                await self._api.patch(pod.body, {"metadata": {"annotations": {names.POD_SET: None}}})
        planner = changes.WorkloadPlanner(
            self._pipeline, self._priority_of, self._children.observed, self._now
        )
        planned = planner.plan(requests, needed, keeps_evicted)
        for workload in planned.delete:
            await self._api.delete(workload.body)
        for workload, status in planned.status_patches.items():
            version = {"resourceVersion": workload.body["metadata"]["resourceVersion"]}
            try:
                await self._api.patch(workload.body, {"metadata": version, "status": status}, "/status")
            except ApiError as error:
                # The change that came in between causes another reconcile.
                if error.status not in (404, 409):
                    raise
        try:
            for body in planned.create:
                await self._children.create(body)
        except ChildRejectedError as error:
            return [error.issue]
        return planned.issues
