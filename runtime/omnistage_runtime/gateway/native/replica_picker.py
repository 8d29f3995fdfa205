"""Chooses the replicas for each attempt of one request, and avoids those that have failed it."""

from collections.abc import Sequence

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.stage_client.attempts import FailureSource
from omnistage_runtime.stage_client.replica import StageReplica

# What two losses must share to count as the same: the id of the lost stage, and whether the stages had
# accepted the request. None if the stage is unknown.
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
            self._picked[stage_id] = self._replicas.pick(stage_id, avoid=self._avoided, preferred_hosts=hosts)
        return self._picked

    def should_retry(self, error: RequestError) -> bool:
        """Record a failure that cannot be traced to one replica, and return whether to try again."""
        if error.status == 429:
            return self.should_retry_after_busy(list(self._picked.values()))
        self._avoided.update(self._picked.values())
        # If a stage has no replica to try, this error is more useful than that of another attempt.
        replaceable = all(map(self._replicas.has_or_expects_replica, self._stage_ids))
        return error.status == 503 and self._record_loss(None, 0) and replaceable

    def should_retry_after_busy(self, busy: list[StageReplica]) -> bool:
        """Avoid these replicas, of which at least one is busy, and return whether there is another to try."""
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
            # Avoid the replica that reported the loss too. If only the connection between it and the suspect
            # is broken, then replacing the reporter is enough.
            self._avoided.add(source.reporter)
        return suspect.draining or self._record_loss((suspect.stage_id, source.was_accepted), progress)

    async def stage_without_replica(self, can_wait: bool) -> int | None:
        """Return a stage that has no replica, after a brief wait for connections that are being opened.

        With `can_wait`, a stage that can be scaled up from zero counts as having one.
        """
        await self._replicas.wait_for_connections(self._stage_ids)
        has_replica = self._replicas.has_or_expects_replica if can_wait else self._replicas.usable
        return next((stage_id for stage_id in self._stage_ids if not has_replica(stage_id)), None)

    def _has_untried_replica(self, stage_id: int) -> bool:
        return not self._avoided.issuperset(self._replicas.usable(stage_id))

    def _record_loss(self, kind: _LossKind, progress: int) -> bool:
        """Record a loss, and return whether the request has made progress since the last loss of this kind.

        The first loss of a kind returns True.
        """
        earlier = self._progress_at_loss.get(kind)
        self._progress_at_loss[kind] = progress
        return earlier != progress
