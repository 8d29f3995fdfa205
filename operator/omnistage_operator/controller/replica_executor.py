"""Carries out a step's creations and deletions, and backs off from those that the API server refuses."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube, names
from omnistage_operator.controller.api_client import ApiClient
from omnistage_operator.controller.capacity_informer import CapacityInformer
from omnistage_operator.controller.children import ChildClient, ChildRejectedError
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedPod, ObservedReplica
from omnistage_operator.podspec import common
from omnistage_operator.rollout.actions import REPLACED, Actions, ReplicaBatch

_FIRST_BACKOFF = timedelta(seconds=5)
_LAST_BACKOFF = timedelta(seconds=60)


class Setback(NamedTuple):
    """Trying a refused batch again at once would churn the part of it that is accepted."""

    issue: Issue
    at: datetime
    backoff: timedelta

    def stands(self, now: datetime) -> bool:
        return now < self.at + self.backoff


Setbacks: TypeAlias = dict[frozenset[str], Setback]
"""By the batch's key."""


class ReplicaExecutor:
    def __init__(
        self,
        api: ApiClient,
        children: ChildClient,
        ledger: CapacityInformer,
        earlier: Setbacks,
        now: datetime,
    ) -> None:
        self._api, self._children, self._ledger = api, children, ledger
        self._earlier, self._now = earlier, now
        self.setbacks: Setbacks = {}
        self._news: list[tuple[Reason, str]] = []

    async def run(self, step: Actions, owners: Mapping[str, Json], allowed: bool) -> bool:
        """Returns whether all that the goal cannot do without was created.

        `owners` has the OmniStages by name. Unless the goal's pods are `allowed`, it only heals.
        """
        for replica, why in step.delete.items():
            await self._delete(replica, why)
        whole = True
        for batch in step.batches:
            owned = all(each.replica.owner in owners for each in batch.new_replicas)
            if batch.is_repair or (whole and allowed):
                created = owned and await self._attempt(batch, owners)
                whole &= created or batch.gang is None
        return whole

    async def report(self) -> None:
        """Post the events, which can wait until all that is urgent has been done."""
        for reason, message in self._news:
            await self._children.post_event(reason, message)

    async def _attempt(self, batch: ReplicaBatch, owners: Mapping[str, Json]) -> bool:
        # With this on the new pods, the next pass can finish the swap if this one is cut short.
        uids = " ".join(each.uid for each in batch.replaces)
        note = {"metadata": {"annotations": {names.REPLACES: uids}}} if uids else {}
        bodies = [
            common.merge_layers([common.owned_by_stage(body, owners[each.replica.owner]), note])
            for each in batch.new_replicas
            for body in each.objects
        ]
        key, earlier = batch.key, self._earlier.get(batch.key)
        if earlier and batch.paused:
            self.setbacks[key] = earlier
        if key in self.setbacks:
            return False
        if issue := await (self._rehearse(bodies) if batch.deferred else self._create(bodies)):
            backoff = min(earlier.backoff * 2, _LAST_BACKOFF) if earlier else _FIRST_BACKOFF
            self.setbacks[key] = Setback(issue, self._now, backoff)
            for replica in batch.gang or ():
                await self._delete(replica, "its pipeline cannot have every stage")
            return False
        for replica in batch.replaces:
            await self._delete(replica, REPLACED)
        return True

    async def _create(self, bodies: list[Json]) -> Issue | None:
        made: list[Json] = []
        try:
            for body in bodies:
                made.append(await self._children.create(body))
                self._ledger.see(made[-1])
        except ChildRejectedError as error:
            for body in made:
                await self._api.delete(body)
            return error.issue
        pods = [ObservedPod(body) for body in made if body["kind"] == "Pod"]
        self._news += [(Reason.POD_CREATED, f"Created the pod {pod.name}. {pod.why}") for pod in pods]
        return None

    async def _rehearse(self, bodies: list[Json]) -> Issue | None:
        """Learn that only the quota is in the way, before any pod is given up to free it."""
        for body in bodies:
            try:
                await self._children.create(body, dry_run=True)
            except ChildRejectedError as error:
                if "exceeded quota" not in error.issue.message:
                    return error.issue
        return None

    async def _delete(self, replica: ObservedReplica, why: str) -> None:
        for pod in replica.pods:
            if not kube.is_terminating(pod.body):
                await self._api.delete(pod.body)
                self._news.append((Reason.POD_DELETED, f"Deleted the pod {pod.name}: {why}."))
