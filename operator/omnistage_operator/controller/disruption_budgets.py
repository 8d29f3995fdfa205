"""Writes a pipeline's disruption budgets and the marks on its pods, as `rollout.drains` decides them.

The budgets belong to the Helm release and not to the pipeline, so that `helm uninstall` leaves none to block
a drain. So Kubernetes does not collect those of a deleted pipeline, and this module deletes them.
"""

from collections.abc import Awaitable, Callable, Container

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube, names
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller.api_client import ApiClient, ApiError
from omnistage_operator.controller.children import ChildClient, ChildRejectedError
from omnistage_operator.issues import Issue
from omnistage_operator.manifests.disruption_budgets import owned_by_release
from omnistage_operator.observed import ObservedPod, ObservedState
from omnistage_operator.rollout.drains import DrainPlan

_KIND = "PodDisruptionBudget"


async def apply(
    children: ChildClient, drain_plan: DrainPlan, ensure: Callable[[Json], Awaitable[object]]
) -> list[Issue]:
    """Make the writes in an order in which no budget ever selects more pods than it has counted.

    Return the rejections of changes to pods. Raise ChildRejectedError if the operator may not read its own
    ClusterRole, as during an uninstall.
    """
    api = children.api
    rejections = []
    for pod in drain_plan.pods:
        if pod in drain_plan.released:
            rejections += await _update_marks(children, drain_plan, pod)
    desired = await _with_owner(api, children.observed, drain_plan.budgets())
    for budget in desired:
        await ensure(budget)
    kept = {kube.name_of(budget) for budget in desired}
    for budget in children.observed.of_kind(_KIND):
        if kube.name_of(budget) not in kept and not kube.is_terminating(budget):
            await api.delete(budget)
    for pod in drain_plan.pods:
        if pod not in drain_plan.released:
            rejections += await _update_marks(children, drain_plan, pod)
    return rejections


async def delete_orphans(api: ApiClient, namespace: str, pipelines: Container[NamespacedName]) -> None:
    """Delete the budgets of all but these pipelines, in one namespace, or with "" in all."""
    try:
        async for budget in api.list_objects(_KIND, namespace, labelSelector=names.selector(names.MANAGED)):
            key = budget["metadata"]["namespace"], kube.label(budget, names.PIPELINE)
            if key not in pipelines:
                await api.delete(budget)
    except ApiError as error:
        # A namespace that is deleted takes the operator's Role with it, and the budgets too.
        if error.status != 403:
            raise


async def _with_owner(api: ApiClient, observed: ObservedState, desired: list[Json]) -> list[Json]:
    """Return the budgets, owned by the Helm release. Without the chart, the pipeline stays their owner."""
    existing = (observed.find(_KIND, kube.name_of(budget)) for budget in desired)
    owners = [kube.controller_reference(budget) if budget else {} for budget in existing]
    if all(owner.get("kind") == "ClusterRole" for owner in owners):
        pairs = zip(desired, owners, strict=True)
        return [owned_by_release(budget, owner["uid"]) for budget, owner in pairs]
    try:
        role = await api.get("ClusterRole", "", names.OPERATOR_ROLE)
    except ApiError as error:
        if error.is_rejection:
            what = "a read of the ClusterRole that must own the disruption budgets"
            raise ChildRejectedError(issues.create_rejected(what, str(error))) from None
        raise
    if not role:
        return desired
    return [owned_by_release(budget, role["metadata"]["uid"]) for budget in desired]


async def _update_marks(children: ChildClient, drain_plan: DrainPlan, pod: ObservedPod) -> list[Issue]:
    """Patch the pod's labels and annotations. A rejection is returned, so the pod can still be replaced."""
    patch = drain_plan.metadata_patch(pod)
    if not patch:
        return []
    try:
        await children.api.patch(pod.body, {"metadata": patch | {"uid": pod.uid}})
    except ApiError as error:
        # The drain may have evicted it by now.
        if error.status == 404:
            return []
        if error.is_rejection:
            what = f"the change to the pod {pod.name} that limits how long it holds a drain"
            return [issues.create_rejected(what, str(error))]
        raise
    warning = drain_plan.warning(pod)
    if warning and "labels" in patch:
        await children.events.warning(Reason.NO_ROOM, warning)
    return []
