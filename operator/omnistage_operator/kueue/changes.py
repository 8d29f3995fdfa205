"""Decides which Workloads to create, update and delete after a plan, and says what the pipeline waits for.

- A gang asks for its first alternative. It asks for the next as well once Kueue has turned the earlier ones
  down. When one has quota, the others are deleted.
- Quota goes back as soon as no pod has it and no plan needs it: a whole Workload by its deletion, and one
  pod set through `reclaimablePods`.
- An evicted Workload is kept for as long as the pipeline asks for its pod sets, so it keeps its age.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeAlias

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import issues, kube, names
from omnistage_operator.issues import Issue
from omnistage_operator.kueue import workloads
from omnistage_operator.kueue.workloads import PodSetId, PodSetShape, Workload
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import common

PriorityLookup: TypeAlias = Callable[[str | None], int]
"""Returns the value of the named PriorityClass, or of the default one."""

# After any other eviction, Kueue itself sets `Requeued` when the cause has ended.
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")
_NO_POD_SETS = Issue(
    Reason.WAITING_FOR_ADMISSION,
    "Kueue cannot be asked for quota: a stage has no accelerator that it can use, or its pods share a "
    "ResourceClaim. `omnistage plan` says which.",
)


@dataclass
class WorkloadChanges:
    """The writes to a pipeline's Workloads, and why it waits."""

    delete: list[Workload] = field(default_factory=list)
    status_patches: dict[Workload, Json] = field(default_factory=dict)
    create: list[Json] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)


class WorkloadPlanner:
    """Returns the changes to one pipeline's Workloads."""

    def __init__(
        self, pipeline: Json, priority_of: PriorityLookup, observed: ObservedState, now: datetime
    ) -> None:
        self._pipeline = pipeline
        self._queue = kube.label(pipeline, names.QUEUE)
        self._priority_of = priority_of
        self._now = now
        self._workloads = workloads.of_pipeline(observed)
        self._with_pods = workloads.pod_sets_of(observed.replicas if self._queue else [])
        self._ready = workloads.pod_sets_of([replica for replica in observed.replicas if replica.ready])
        self._changes = WorkloadChanges()

    def plan(
        self, requests: Sequence[Sequence[list[Json]]], needed: set[PodSetId], keeps_evicted: bool
    ) -> WorkloadChanges:
        """Return the changes. `needed` are the admitted pod sets of the pods that are yet to be created.

        `requests` has the alternative `podSets` of each gang that lacks quota.
        """
        in_use = needed | self._with_pods
        waiting = self._answer(requests, in_use)
        for workload in self._workloads:
            used = {pod_set for name, pod_set in in_use if name == workload.name}
            # Deleting a deactivated Workload would undo what an administrator, or Kueue, has decided.
            is_held = not workload.is_active or (keeps_evicted and workload.is_evicted)
            if kube.is_terminating(workload.body):
                continue
            if not (used or workload in waiting or (is_held and workload.queue == self._queue)):
                self._changes.delete.append(workload)
            elif patch := self._status_patch(workload, used):
                self._changes.status_patches[workload] = patch
        return self._changes

    def _answer(self, requests: Sequence[Sequence[list[Json]]], in_use: set[PodSetId]) -> list[Workload]:
        """Return the existing Workloads that stand for the requests, and add those to create."""
        requested = sum(
            (_shapes(pod_sets) for request in requests for pod_sets in request), Counter[PodSetShape]()
        )
        used_names = {name for name, _ in in_use}
        in_queue = [found for found in self._workloads if found.queue == self._queue and not found.is_over]
        candidates = [
            workload
            for workload in in_queue
            if not (workload.is_admitted and workload.name in used_names)
            and workload.shape_counts <= requested
        ]
        deactivated = [workload for workload in in_queue if not workload.is_active]
        waiting: list[Workload] = []
        for alternatives in requests:
            own = [
                found for found in candidates if any(_covers(found, pod_sets) for pod_sets in alternatives)
            ]
            with_quota = [found for found in own if found.has("QuotaReserved") and not found.is_evicted]
            own = with_quota[:1] or own
            waiting += own
            self._changes.issues += map(_waiting_issue, deactivated or own)
            if not alternatives:
                self._changes.issues.append(_NO_POD_SETS)
            untried = [
                pod_sets for pod_sets in alternatives if not any(_covers(found, pod_sets) for found in own)
            ]
            if untried and not deactivated and all(workload.is_turned_down for workload in own):
                self._create(untried[0])
        return waiting

    def _create(self, pod_sets: list[Json]) -> None:
        if any(_shapes(body["spec"]["podSets"]) == _shapes(pod_sets) for body in self._changes.create):
            return
        owner = self._pipeline["metadata"]
        taken = {workload.name for workload in self._workloads} | {name for name, _ in self._with_pods}
        version = names.digest(owner["uid"], sorted(_shapes(pod_sets).items()))[:5]
        numbered = (names.child(owner["name"], version, str(index)) for index in itertools.count())
        metadata = {
            "name": next(name for name in numbered if name not in taken),
            "namespace": owner["namespace"],
            "labels": names.labels(owner["name"]),
        }
        templates = (pod_set["template"]["spec"] for pod_set in pod_sets)
        priority = min(self._priority_of(spec.get("priorityClassName")) for spec in templates)
        body = {
            "apiVersion": f"{names.KUEUE}/{names.KUEUE_VERSION}",
            "kind": "Workload",
            "metadata": metadata | common.owned_by("OmniPipeline", owner["name"], owner["uid"]),
            "spec": {"queueName": self._queue, "priority": priority, "podSets": pod_sets},
        }
        self._changes.create.append(body)
        self._changes.issues.append(_waiting_issue(Workload(body)))

    def _status_patch(self, workload: Workload, used: set[str]) -> Json:
        """Return what must change in the Workload's status, which may be nothing."""
        if workload.is_evicted:
            has_pods = any(name == workload.name for name, _ in self._with_pods)
            return self._release(workload) if workload.has("QuotaReserved") and not has_pods else {}
        if not workload.is_admitted or not used:
            return {}
        patch: Json = {}
        if unused := workload.shapes.keys() - used:
            patch["reclaimablePods"] = [
                {"name": name, "count": 1} for name in sorted(workload.reclaimed | unused)
            ]
        before = kube.condition(workload.body, "PodsReady").get("reason", "WaitForStart")
        is_ready = all((workload.name, pod_set) in self._ready for pod_set in used)
        if is_ready != workload.has("PodsReady") or not kube.condition(workload.body, "PodsReady"):
            patch["conditions"] = self._conditions(
                workload, [_pods_ready(is_ready, before != "WaitForStart")]
            )
        return patch

    def _release(self, workload: Workload) -> Json:
        """Return the patch that gives an evicted Workload's quota back, as Kueue's job controller does."""
        evicted = kube.condition(workload.body, "Evicted")
        reason = evicted["reason"]
        updates = [
            _condition("QuotaReserved", False, workloads.NOT_EVALUATED, evicted["message"]),
            _condition("Admitted", False, "NoReservation", "The workload has no reservation"),
            _condition("Requeued", reason in _REQUEUED_AT_ONCE, reason, evicted["message"]),
            _pods_ready(is_ready=False, has_started=False),
        ]
        return {"admission": None, "conditions": self._conditions(workload, updates)}

    def _conditions(self, workload: Workload, updates: list[Json]) -> list[Json]:
        """Return all of the Workload's conditions, because a merge patch replaces the whole list."""
        stamp = {
            "lastTransitionTime": kube.timestamp(self._now),
            "observedGeneration": workload.body["metadata"]["generation"],
        }
        by_type = {condition["type"]: condition for condition in workload.status["conditions"]}
        return list((by_type | {update["type"]: update | stamp for update in updates}).values())


def _shapes(pod_sets: list[Json]) -> Counter[PodSetShape]:
    return Counter(map(PodSetShape.of, pod_sets))


def _covers(workload: Workload, pod_sets: list[Json]) -> bool:
    return _shapes(pod_sets) <= workload.shape_counts


def _condition(type_: str, is_true: bool, reason: str, message: str) -> Json:
    return {"type": type_, "status": str(is_true), "reason": reason, "message": message}


def _pods_ready(is_ready: bool, has_started: bool) -> Json:
    """Return `PodsReady`. Its reason tells Kueue which timeout applies: for a start, or for a recovery."""
    if is_ready:
        return _condition("PodsReady", True, "Recovered" if has_started else "Started", "All pods are ready")
    reason = "WaitForRecovery" if has_started else "WaitForStart"
    return _condition("PodsReady", False, reason, "Not all pods are ready")


def _waiting_issue(workload: Workload) -> Issue:
    resources = sorted({shape.resource for shape in workload.shapes.values()} - {""}) or ["cpu"]
    subject = f"The Workload {workload.name}, for {issues.join_words(resources)},"
    waits = f"{subject} waits in the LocalQueue {workload.queue}"
    checks = [check for check in workload.status.get("admissionChecks", []) if check["state"] != "Ready"]
    cause = kube.condition(workload.body, "QuotaReserved").get("message")
    if not workload.is_active:
        message = f"{subject} is deactivated. Set its spec.active to true, or delete it."
    elif workload.has("QuotaReserved") and not workload.is_evicted:
        pending = issues.join_words([check["name"] for check in checks]) or "Kueue"
        message = f"{subject} has quota, and waits for the admission by {pending}."
    elif workload.has("QuotaReserved"):
        message = f"{subject} has been evicted, and queues again once its pods have drained."
    elif cause:
        message = f"{waits}: {issues.quote(cause, keep_start=True)}"
    else:
        message = f"{waits}. Kueue has not considered it yet."
    return Issue(Reason.WAITING_FOR_ADMISSION, message)
