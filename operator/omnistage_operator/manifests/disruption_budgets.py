"""The PodDisruptionBudgets that keep the last ready replica of a stage, a cell or a gateway from eviction.

Each selects one role, or the gateway, of one revision, because a pod that matches two budgets can never be
evicted. They count pods outright: a percentage would be taken of an OmniStage's scale, which counts cells.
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
    found = []
    for (stage, revision_id), siblings in by_role.items():
        labels = revision.labels("stage") | {names.REVISION: revision_id, names.STAGE: stage}
        name = names.child(stage, "pods", revision_id)
        budget = _budget(revision, name, labels, _min_available(siblings, released))
        # After a `helm rollback`, release 0.1 selects these pods with a budget of its own. It deletes this
        # one only if the label names no running revision.
        budget["metadata"]["labels"] = labels | {names.REVISION: f"{revision_id}-pods"}
        found.append(budget)
    for revision_id in sorted(gateways):
        labels = revision.labels("gateway") | {names.REVISION: revision_id}
        found.append(_budget(revision, revision.name("gateway", revision_id), labels, 1))
    return found


def owned_by_release(budget: Json, role_uid: str) -> Json:
    """Return the budget with the chart's ClusterRole as its only owner, so that it goes with the release.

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
    """Return the fewest ready pods among which there must be a whole replica.

    A replica stops when any of its pods does, and evictions could take one pod from each. So this is one more
    than the pods that can be ready while every replica lacks one. For replicas of one pod, it is 1.
    """
    without_whole_replica = 0
    for replica in replicas:
        selected = [pod for pod in replica.pods if pod.live and pod not in released]
        is_whole = replica.live and len(selected) == len(replica.pods)
        without_whole_replica += len(selected) - is_whole
    return without_whole_replica + 1


def _budget(revision: Revision, name: str, labels: dict[str, str], available: int) -> Json:
    selector = {
        "matchLabels": labels,
        "matchExpressions": [{"key": names.EVICTABLE, "operator": "DoesNotExist"}],
    }
    spec = {"selector": selector, "minAvailable": available, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    return common.child_object(revision, "policy/v1", "PodDisruptionBudget", name, labels) | {"spec": spec}
