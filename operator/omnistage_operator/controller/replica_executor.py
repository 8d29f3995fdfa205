"""Creates and deletes the replicas of a plan. A batch of replicas is created whole, or not at all."""

from collections.abc import Mapping
from datetime import datetime

from omnistage_api import Json
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube, names
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.children import ChildClient, ChildRejectedError
from omnistage_operator.controller.scheduler import Scheduler
from omnistage_operator.issues import Issue
from omnistage_operator.observed import ObservedPod, ObservedReplica
from omnistage_operator.podspec import common
from omnistage_operator.rollout import creation_backoff
from omnistage_operator.rollout.actions import REPLACED, Actions, NewReplica, ReplicaBatch
from omnistage_operator.rollout.creation_backoff import CreationBackoffs


class ReplicaExecutor:
    """Makes the writes for the stage pods and the claims of one plan."""

    def __init__(
        self,
        children: ChildClient,
        scheduler: Scheduler,
        key: NamespacedName,
        earlier_backoffs: CreationBackoffs,
        now: datetime,
    ) -> None:
        self._children = children
        self._scheduler = scheduler
        self._key = key
        self._earlier_backoffs = earlier_backoffs
        self._now = now
        self._events: list[tuple[Reason, str]] = []
        self.backoffs: CreationBackoffs = {}
        """Those of the batches that the API server rejects."""

    async def run(self, actions: Actions, omni_stages: Mapping[str, Json], only_repair: bool) -> bool:
        """Return whether every batch that the desired revision cannot run without was created.

        `omni_stages` has the replicas' owners by name. With `only_repair`, only the replicas of the last
        known good spec are created.
        """
        for replica, reason in actions.delete.items():
            await self._delete(replica, reason)
        created_required = True
        for batch in actions.batches:
            if not batch.is_repair and (only_repair or not created_required):
                continue
            has_owners = all(new.replica.owner in omni_stages for new in batch.new_replicas)
            is_created = has_owners and await self._try_batch(batch, omni_stages)
            if not is_created and batch.partial_gang is not None:
                created_required = False
        return created_required

    async def rehearse(self, trial: Actions) -> bool:
        """Return whether the API server would accept the replicas for which capacity is to be freed."""
        for batch in trial.batches:
            earlier = self._earlier_backoffs.get(batch.key)
            if earlier and batch.paused:
                self.backoffs[batch.key] = earlier
                return False
            objects = [body for new_replica in batch.new_replicas for body in new_replica.objects]
            if rejection := await self._dry_run(objects, awaits_quota=batch.deferred):
                self.backoffs[batch.key] = creation_backoff.after_rejection(rejection, earlier, self._now)
                return False
        return True

    def pause(self, trial: Actions, cause: Issue) -> None:
        """Back off from a trial's batches, as if the API server had rejected them."""
        for batch in trial.active_batches:
            earlier = self._earlier_backoffs.get(batch.key)
            self.backoffs[batch.key] = creation_backoff.after_rejection(cause, earlier, self._now)

    async def post_events(self) -> None:
        """Post the events about pods. They are kept until the more urgent writes have been made."""
        for reason, message in self._events:
            await self._children.events.normal(reason, message)

    async def _try_batch(self, batch: ReplicaBatch, omni_stages: Mapping[str, Json]) -> bool:
        earlier = self._earlier_backoffs.get(batch.key)
        if earlier and batch.paused:
            self.backoffs[batch.key] = earlier
        if batch.key in self.backoffs:
            return False
        if batch.deferred:
            objects = [body for new in batch.new_replicas for body in _objects(new, batch, omni_stages)]
            rejection = await self._dry_run(objects, awaits_quota=True)
        else:
            rejection = await self._create(batch, omni_stages)
        if rejection:
            self.backoffs[batch.key] = creation_backoff.after_rejection(rejection, earlier, self._now)
            for replica in batch.partial_gang or ():
                await self._delete(replica, "its pipeline cannot have every stage")
            return False
        for replica in batch.replaces:
            await self._delete(replica, REPLACED)
        return True

    async def _create(self, batch: ReplicaBatch, omni_stages: Mapping[str, Json]) -> Issue | None:
        """Create a batch. If an object is rejected, delete those created before, and return the rejection."""
        created: list[Json] = []
        try:
            for new_replica in batch.new_replicas:
                for body in _objects(new_replica, batch, omni_stages):
                    created.append(await self._children.create(body))
                    self._scheduler.object_created(created[-1])
                self._scheduler.replica_created(self._key, new_replica)
        except ChildRejectedError as error:
            for body in created:
                await self._children.api.delete(body)
            return error.issue
        for body in created:
            if body["kind"] == "Pod":
                pod = ObservedPod(body)
                self._events.append((Reason.POD_CREATED, f"Created the pod {pod.name}. {pod.why}"))
        return None

    async def _dry_run(self, objects: list[Json], awaits_quota: bool) -> Issue | None:
        """Return any rejection. With `awaits_quota`, old pods will free the quota, so it does not count."""
        for body in objects:
            try:
                await self._children.create(body, dry_run=True)
            except ChildRejectedError as error:
                if not (awaits_quota and "exceeded quota" in error.issue.message):
                    return error.issue
            except ApiError as error:
                # Admission has passed. The object is newer than the snapshot, which the next write finds out.
                if error.status != 409:
                    raise
        return None

    async def _delete(self, replica: ObservedReplica, reason: str) -> None:
        for pod in replica.pods:
            if not kube.is_terminating(pod.body):
                await self._children.api.delete(pod.body)
                self._events.append((Reason.POD_DELETED, f"Deleted the pod {pod.name}: {reason}."))


def _objects(new_replica: NewReplica, batch: ReplicaBatch, omni_stages: Mapping[str, Json]) -> list[Json]:
    """Return the replica's claims and pods, with their owner and the uids of the replicas they replace."""
    # If this reconcile ends before it has deleted those, the annotation tells the next one to.
    replaced_uids = " ".join(replica.uid for replica in batch.replaces)
    annotation = {"metadata": {"annotations": {names.REPLACES: replaced_uids}}} if replaced_uids else {}
    owner = omni_stages[new_replica.replica.owner]
    return [
        common.merge_layers([common.owned_by_stage(body, owner), annotation]) for body in new_replica.objects
    ]
