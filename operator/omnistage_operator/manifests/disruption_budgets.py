"""The PodDisruptionBudgets that keep the last ready replica of a stage, a cell or a gateway from eviction.

Each budget selects one role, or the gateway, of one revision, because a pod that matches two budgets can
never be evicted. They give an absolute number of pods, because a percentage would be taken of an OmniStage's
scale, which counts cells.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from omnistage_api import Json
from omnistage_operator import names
from omnistage_operator.observed import ObservedPod, ObservedReplica
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision


def build(
    revision: Revision,
    replicas: Iterable[ObservedReplica],
    gateways: Collection[str],
    released: Collection[ObservedPod] = (),
) -> list[Json]:
    """Return the budgets for these replicas, and for the gateways of the revisions with these ids.

    The `released` pods are labelled as evictable, so no budget selects them.
    """
    if not revision.pipeline.spec.rollout.node_drain_timeout_seconds:
        return []
    by_role: dict[tuple[str, str], list[ObservedReplica]] = defaultdict(list)
    for replica in replicas:
        by_role[replica.owner, replica.revision].append(replica)
    budgets = []
    for (omni_stage, revision_id), role_replicas in by_role.items():
        labels = revision.labels("stage") | {names.REVISION: revision_id, names.STAGE: omni_stage}
        name = names.child(omni_stage, "pods", revision_id)
        budget = _budget(revision, name, labels, _min_available(role_replicas, released))
        # After a `helm rollback`, release 0.1 selects these pods with a budget of its own. Release 0.1
        # deletes this budget only if its revision label names no running revision, so the label gets a
        # suffix.
        budget["metadata"]["labels"] = labels | {names.REVISION: f"{revision_id}-pods"}
        budgets.append(budget)
    for revision_id in sorted(gateways):
        labels = revision.labels("gateway") | {names.REVISION: revision_id}
        budgets.append(_budget(revision, revision.name("gateway", revision_id), labels, 1))
    return budgets


def owned_by_release(budget: Json, role_uid: str) -> Json:
    """Return the budget owned only by the chart's ClusterRole, so that uninstalling deletes it.

    The pipeline cannot be a second owner: an object is collected only when all of its owners are gone.
    """
    owner = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "name": names.OPERATOR_ROLE,
        "uid": role_uid,
        "controller": True,
    }
    return budget | {"metadata": budget["metadata"] | {"ownerReferences": [owner]}}


def _min_available(replicas: Iterable[ObservedReplica], released: Collection[ObservedPod]) -> int:
    """Return the fewest ready pods that are sure to include a whole replica.

    A replica stops when any of its pods does, and evictions could take one pod from each replica. So the
    result is 1 more than the number of pods that can be ready while every replica lacks a pod. For replicas
    of one pod, it is 1.
    """
    without_whole_replica = 0
    for replica in replicas:
        selected = [pod for pod in replica.pods if pod.live and pod not in released]
        is_whole = replica.live and len(selected) == len(replica.pods)
        without_whole_replica += len(selected) - 1 if is_whole else len(selected)
    return without_whole_replica + 1


def _budget(revision: Revision, name: str, labels: dict[str, str], available: int) -> Json:
    selector = {
        "matchLabels": labels,
        "matchExpressions": [{"key": names.EVICTABLE, "operator": "DoesNotExist"}],
    }
    spec = {"selector": selector, "minAvailable": available, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    return common.child_object(revision, "policy/v1", "PodDisruptionBudget", name, labels) | {"spec": spec}
