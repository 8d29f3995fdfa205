"""Chooses the replicas for each attempt of one request, and avoids those that have failed it."""

from collections.abc import Sequence

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.stage_client.attempts import FailureSource
from omnistage_runtime.stage_client.replica import StageReplica

# The stage that was lost, and whether the stages had accepted the request. None if the stage is unknown.
_LossKind = tuple[int, bool] | None


class ReplicaPicker:
    """The replicas that one request has tried, and the decision whether another attempt is worthwhile."""

    def __init__(self, replicas: ReplicaPool, stage_ids: Sequence[int]) -> None:
        self._replicas = replicas
        self._stage_ids = stage_ids
        self._picked: dict[int, StageReplica] = {}
        self._avoided: set[StageReplica] = set()
        self._progress_at_loss: dict[_LossKind, int] = {}

    def pick_replicas(self) -> dict[int, StageReplica]:
        """Return a replica for each stage. Stages in one pod are preferred, as they can use shared memory."""
        self._picked = {}
        for stage_id in self._stage_ids:
            hosts = [replica.address.host for replica in self._picked.values()]
            self._picked[stage_id] = self._replicas.pick(stage_id, self._avoided, hosts)
        return self._picked

    def should_retry(self, error: RequestError) -> bool:
        """Record a failure that cannot be traced to one replica, and return whether to try again."""
        if error.status == 429:
            return self.has_alternative(list(self._picked.values()))
        self._avoided.update(self._picked.values())
        # If a stage has no replica to try, this error is more useful than that of another attempt.
        replaceable = all(map(self._replicas.expects, self._stage_ids))
        return error.status == 503 and self._record_loss(None, 0) and replaceable

    def has_alternative(self, busy: list[StageReplica]) -> bool:
        """Record that one of these replicas is busy, and return whether there is another to try."""
        self._avoided.update(busy)
        return any(self._has_untried_replica(replica.stage_id) for replica in busy)

    def should_retry_after_loss(self, source: FailureSource, progress: int) -> bool:
        """Record the loss of a replica, and return whether to try again.

        A request that crashes its stage must not be sent to every replica. So it fails if the same stage is
        lost twice with no progress in between, unless that replica was draining.
        """
        suspect = source.suspect
        self._avoided.add(suspect)
        if not self._has_untried_replica(suspect.stage_id):
            # If only the connection between the two is broken, it is enough to change its other end.
            self._avoided.add(source.reporter)
        return suspect.draining or self._record_loss((suspect.stage_id, source.was_accepted), progress)

    async def stage_without_replica(self, can_wait: bool) -> int | None:
        """Return a stage that has no replica, after a brief wait for connections that are being opened.

        With `can_wait`, a stage that can be scaled up from zero counts as having one.
        """
        await self._replicas.wait_for_connections(self._stage_ids)
        has_replica = self._replicas.expects if can_wait else self._replicas.usable
        return next((stage_id for stage_id in self._stage_ids if not has_replica(stage_id)), None)

    def _has_untried_replica(self, stage_id: int) -> bool:
        return not self._avoided.issuperset(self._replicas.usable(stage_id))

    def _record_loss(self, kind: _LossKind, progress: int) -> bool:
        """Record a loss. Return False if the last loss of this kind came at the same progress."""
        earlier = self._progress_at_loss.get(kind)
        self._progress_at_loss[kind] = progress
        return earlier != progress
