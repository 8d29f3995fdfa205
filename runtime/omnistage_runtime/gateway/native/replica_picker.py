"""Chooses one request's replicas, and others when those have failed it."""

from collections.abc import Sequence

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.stage_client.attempts import FailureSource
from omnistage_runtime.stage_client.replica import StageReplica


class ReplicaPicker:
    def __init__(self, replicas: ReplicaPool, stage_ids: Sequence[int]) -> None:
        self._replicas, self._stage_ids = replicas, stage_ids
        self._bound: dict[int, StageReplica] = {}
        self._spurned: set[StageReplica] = set()
        self._losses: dict[tuple[int, bool] | None, int] = {}
        """The progress at each stage's last loss. One before the input was sent is of a kind of its own."""

    def pick_replicas(self) -> dict[int, StageReplica]:
        """Stages that share a pod serve a request together, so that their chunks stay in its memory."""
        self._bound = {}
        for stage_id in self._stage_ids:
            hosts = [replica.address.host for replica in self._bound.values()]
            self._bound[stage_id] = self._replicas.pick(stage_id, self._spurned, hosts)
        return self._bound

    def should_retry(self, error: RequestError) -> bool:
        """Take note of a failure that no one replica can be blamed for, and say whether to bind again."""
        if error.status == 429:
            return self.has_alternative(list(self._bound.values()))
        self._spurned.update(self._bound.values())
        # With no replica to try, this error says more than that of another attempt would.
        replaceable = all(map(self._replicas.expects, self._stage_ids))
        return error.status == 503 and self._is_new(None, 0) and replaceable

    def has_alternative(self, busy: list[StageReplica]) -> bool:
        """Take note that one of these is busy, and say whether there is another to try."""
        self._spurned.update(busy)
        return any(self._has_others(each.stage_id) for each in busy)

    def should_retry_after_loss(self, blame: FailureSource, progress: int) -> bool:
        """Whether to bind again. A request that kills its stage must not be offered to every replica."""
        suspect = blame.suspect
        self._spurned.add(suspect)
        if not self._has_others(suspect.stage_id):
            # If only the link between them is at fault, changing its other end will do.
            self._spurned.add(blame.reporter)
        return suspect.draining or self._is_new((suspect.stage_id, blame.was_accepted), progress)

    async def stage_without_replica(self, patient: bool) -> int | None:
        """A stage with no replica, after a moment for links that are being made.

        A `patient` request will wait for one that wakes.
        """
        await self._replicas.wait_for_connections(self._stage_ids)
        has = self._replicas.expects if patient else self._replicas.usable
        return next((each for each in self._stage_ids if not has(each)), None)

    def _has_others(self, stage_id: int) -> bool:
        return not self._spurned.issuperset(self._replicas.usable(stage_id))

    def _is_new(self, kind: tuple[int, bool] | None, progress: int) -> bool:
        earlier, self._losses[kind] = self._losses.get(kind), progress
        return earlier != progress
