"""Decides what happens to a request whose attempt has failed: it is resumed, starts over, or fails."""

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
    """Whether a stage's chunk is sent to the client now, buffered until the end, or dropped."""

    SEND = enum.auto()
    BUFFER = enum.auto()
    DROP = enum.auto()


class RequestRecovery:
    """One request's state across its attempts: its journal, its replicas and its buffered outputs."""

    def __init__(self, replicas: ReplicaPool, route: str, calls: Sequence[StageCall], whole: bool) -> None:
        self._replicas = replicas
        self._stages = replicas.graph.stages
        self._route = route
        self._is_sent_whole = whole
        self._stage_ids = [call.stage_id for call in calls]
        self._picker = ReplicaPicker(replicas, self._stage_ids)
        emitters = {call.stage_id for call in calls if call.returns_output}
        self._has_audio = any(self._stages[stage_id].final_output_type == "audio" for stage_id in emitters)
        self._has_sent_output = False
        self._retried_mismatch = False
        self._interruption: Interruption | None = None
        self.journal = Journal(replicas.graph, emitters)
        self.admitted = False
        """Whether the stages have accepted the request once. After that, no stage may reject it as busy."""
        self.buffer = OutputBuffer()
        """The outputs that are kept until the end, so that they can be dropped if the request starts over."""

    async def pick_replicas(self) -> dict[int, StageReplica]:
        """Wait until each stage has a replica, and return the replicas for the next attempt."""
        try:
            await self._replicas.wait_for(self._stage_ids)
        except RequestError as error:
            self._record_failure(error)
            raise
        return self._picker.pick_replicas()

    def record_chunk(self, stage_id: int, chunk: Chunk) -> Delivery:
        """Add a chunk to the journal, and return whether it goes to the client now, at the end, or never."""
        if not self.journal.record(stage_id, chunk):
            return Delivery.DROP
        if "progress" in chunk.meta and not (chunk.text or chunk.tensors):
            return Delivery.SEND
        if self._interruption:
            self._record_recovery()
        # Buffering lets the request start over. Raw audio is large, so a response with audio is buffered only
        # if the request cannot be resumed.
        can_start_over = self._is_sent_whole and not self._has_sent_output
        if can_start_over and (self.journal.not_resumable_reason or not self._has_audio):
            return Delivery.BUFFER
        self._has_sent_output = True
        return Delivery.SEND

    def finish(self) -> None:
        """Record that an attempt has ended normally. Raises if its output does not match the journal."""
        self.journal.check_end()
        self._record_recovery()

    async def recover(self, error: RequestError, source: FailureSource | None) -> None:
        """Prepare for another attempt, or raise the error that the client gets."""
        try:
            if source and error.status == 503:
                await self._recover_loss(error, source)
            elif self._has_sent_output:
                raise error
            elif error.code == resuming.MISMATCH and not self._retried_mismatch:
                self._retried_mismatch = True
                self._start_over()
            elif source and error.status == 429 and self._picker.should_retry_after_busy([source.suspect]):
                self._start_over()
            else:
                raise error
        except RequestError as final_error:
            self._record_failure(final_error)
            raise

    async def _recover_loss(self, error: RequestError, source: FailureSource) -> None:
        """Prepare to resume or start over after the loss of a replica, or raise UnavailableError."""
        name = self._stages[source.suspect.stage_id].model_stage
        if self._interruption is None:
            self._interruption = Interruption(self._route, name, self._has_sent_output)
        self.admitted |= source.was_accepted
        if reason := await self._reason_to_give_up(source, name):
            raise UnavailableError(f"{error.message} The request cannot be resumed: {reason}.")
        if self.journal.not_resumable_reason:
            self._start_over()

    async def _reason_to_give_up(self, source: FailureSource, stage_name: str) -> str | None:
        if self._has_sent_output and self.journal.not_resumable_reason:
            return self.journal.not_resumable_reason
        if not self._picker.should_retry_after_loss(source, self.journal.progress(source.suspect.stage_id)):
            return f"the stage {stage_name} was lost twice at the same point"
        missing = await self._picker.stage_without_replica(can_wait=not self._has_sent_output)
        if missing is not None:
            return f"the stage {self._stages[missing].model_stage} has no ready replica"
        return None

    def _start_over(self) -> None:
        self.journal.clear()
        self.buffer.clear()

    def _record_recovery(self) -> None:
        if self._interruption:
            self._interruption.record_recovery()
        self._interruption = None

    def _record_failure(self, error: RequestError) -> None:
        if self._interruption:
            self._interruption.fail(error)
