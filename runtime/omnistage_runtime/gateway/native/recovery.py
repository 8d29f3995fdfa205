"""Decides what becomes of a request whose attempt has failed: it is resumed, starts over, or ends."""

import enum
from collections.abc import Sequence

from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.gateway.native.output_buffer import OutputBuffer
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.gateway.native.replica_picker import ReplicaPicker
from omnistage_runtime.stage_client.attempts import FailureSource, StageCall
from omnistage_runtime.stage_client.interruptions import Interruption
from omnistage_runtime.stage_client.journal import Journal
from omnistage_runtime.stage_client.replica import StageReplica


class Delivery(enum.Enum):
    """What becomes of a stage's chunk."""

    SEND = enum.auto()
    BUFFER = enum.auto()
    DROP = enum.auto()


class RequestRecovery:
    """One request's state across its attempts: its journal, its replicas and its buffered outputs."""

    def __init__(self, replicas: ReplicaPool, route: str, calls: Sequence[StageCall], whole: bool) -> None:
        self._replicas, self._stages, self._route = replicas, replicas.graph.stages, route
        self._stage_ids, emitters = (
            [call.stage_id for call in calls],
            {call.stage_id for call in calls if call.emit},
        )
        self._binder, self._whole = ReplicaPicker(replicas, self._stage_ids), whole
        self._sounds = any(self._stages[each].final_output_type == "audio" for each in emitters)
        self._given = self._started_over = False
        self._setback: Interruption | None = None
        self.journal = Journal(replicas.graph, emitters)
        self.admitted = False
        """Whether the stages once accepted the request, after which none may be too busy for it."""
        self.buffer = OutputBuffer()
        """Outputs that are kept back until the end, so that they can be dropped."""

    async def pick_replicas(self) -> dict[int, StageReplica]:
        try:
            await self._replicas.wait_for(self._stage_ids)
        except RequestError as error:
            self._fail(error)
            raise
        return self._binder.pick_replicas()

    def record_chunk(self, stage_id: int, chunk: Chunk) -> Delivery:
        """Add a chunk to the journal, and return whether it goes to the client now, at the end, or never."""
        if not self.journal.record(stage_id, chunk):
            return Delivery.DROP
        if "progress" in chunk.meta and not (chunk.text or chunk.tensors):
            return Delivery.SEND
        if self._setback:
            self._overcome()
        # Sound is large until it is encoded, so it is held only if it could not be resumed.
        if self._whole and not self._given and (self.journal.not_resumable_reason or not self._sounds):
            return Delivery.BUFFER
        self._given = True
        return Delivery.SEND

    def finish(self) -> None:
        self.journal.check_end()
        self._overcome()

    async def recover(self, error: RequestError, blame: FailureSource | None) -> None:
        """Get ready for another attempt, or raise what the client is to be told."""
        try:
            if blame and error.status == 503:
                await self._recover_loss(error, blame)
            elif error.code == resuming.MISMATCH and not (self._given or self._started_over):
                self._started_over = True
                self._start_over()
            elif (
                blame
                and error.status == 429
                and not self._given
                and self._binder.has_alternative([blame.suspect])
            ):
                self._start_over()
            else:
                raise error
        except RequestError as final:
            self._fail(final)
            raise

    async def _recover_loss(self, error: RequestError, blame: FailureSource) -> None:
        name = self._stages[blame.suspect.stage_id].model_stage
        self._setback = self._setback or Interruption(self._route, name, self._given)
        self.admitted |= blame.was_accepted
        if self._given and self.journal.not_resumable_reason:
            why = self.journal.not_resumable_reason
        elif not self._binder.should_retry_after_loss(blame, self.journal.progress(blame.suspect.stage_id)):
            why = f"the stage {name} was lost twice at the same point"
        elif (lacking := await self._binder.stage_without_replica(patient=not self._given)) is not None:
            why = f"the stage {self._stages[lacking].model_stage} has no ready replica"
        else:
            if self.journal.not_resumable_reason:
                self._start_over()
            return
        raise UnavailableError(f"{error.message} The request cannot be resumed: {why}.")

    def _start_over(self) -> None:
        self.journal.clear()
        self.buffer.clear()

    def _overcome(self) -> None:
        if self._setback:
            self._setback.record_recovery()
        self._setback = None

    def _fail(self, error: RequestError) -> None:
        if self._setback:
            self._setback.fail(error)
