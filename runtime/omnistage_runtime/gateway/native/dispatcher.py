"""Runs one request through its stages, in as many attempts as it needs."""

import contextlib
import itertools
import uuid
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from omnistage_api import Json
from omnistage_api.contract.routes import Route
from omnistage_api.v1alpha1.topology import OutputType
from omnistage_runtime import current_request
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.gateway.native.recovery import Delivery, RequestRecovery
from omnistage_runtime.gateway.observability import request_metrics
from omnistage_runtime.stage_client import attempts
from omnistage_runtime.stage_client.journal import Journal

STREAM_BYTES = streams.WINDOW + (256 << 10)
"""The memory reserved for a client that reads slowly: a credit window, and the connection's buffers."""
# How many copies of a large chunk (one that exceeds the credit window) are in memory at once: two in the
# connection's buffers, and two while it is read back or encoded.
_CHUNK_COPIES = 4
# The journal is counted in steps of this size.
_JOURNAL_STEP_BYTES = 16 << 10


class ClientOutput(NamedTuple):
    """A chunk for the client, with the output type of the stage that produced it."""

    modality: OutputType | None
    chunk: Chunk


def stage_calls(stage_ids: Route, params: Json, returns_output: bool = True) -> list[attempts.StageCall]:
    """Return calls to these stages with the same parameters.

    With `returns_output`, the last stage sends its output to the gateway.
    """
    return [
        attempts.StageCall(stage_id, params, returns_output=returns_output and stage_id == stage_ids[-1])
        for stage_id in stage_ids
    ]


def reserve_params(params: Json) -> None:
    """Reserve memory for the frame that carries these parameters to one stage."""
    budget.reserve(len(msgspec.msgpack.encode(params)))


@dataclass
class RequestDispatcher:
    """Runs one request through its stages, and reserves the memory that this needs."""

    replicas: ReplicaPool
    route: str
    calls: Sequence[attempts.StageCall]
    inputs: Sequence[Chunk]
    """The input of each stage that has no upstream stage in this request."""
    whole: bool = False
    """Whether the response is sent only at its end, in which case the request may start over."""
    chunk_bytes: int = 0
    """The size of the largest output that is expected, if that is more than a credit window."""
    id: str = field(default_factory=lambda: current_request.get_id() or uuid.uuid4().hex)
    _reports: dict[int, Json] = field(default_factory=dict, init=False)
    _journal_bytes: int = field(default=0, init=False)

    def stage_metrics(self) -> list[Json]:
        """Return each stage's metrics for the last attempt. Call it after `outputs` has ended."""
        return attempts.stage_metrics(self.replicas.graph, self._reports)

    async def outputs(self) -> AsyncGenerator[ClientOutput, None]:
        """Yield each output for the client once. Closing this early aborts the request in every stage."""
        with request_metrics.measuring(self.route) as metrics:
            async with contextlib.aclosing(self._run_attempts(metrics)) as outputs:
                async for output in outputs:
                    metrics.record_output(*output)
                    yield output
                    metrics.record_sent()

    async def _run_attempts(
        self, metrics: request_metrics.RequestMetrics
    ) -> AsyncGenerator[ClientOutput, None]:
        graph = self.replicas.graph
        recovery = RequestRecovery(self.replicas, self.route, self.calls, whole=self.whole)
        budget.reserve(STREAM_BYTES + _CHUNK_COPIES * self.chunk_bytes)
        for call in self.calls:
            reserve_params(call.params)
        for number in itertools.count(1):
            attempt_id = messages.AttemptId(self.id, number)
            picked = await recovery.pick_replicas()
            attempt = attempts.RequestAttempt(graph, attempt_id, picked, recovery.journal)
            try:
                with contextlib.closing(attempt):
                    attempt.announce(self.calls, self.inputs, recovery.admitted)
                    async for stage_id, chunk in attempt.receiver.chunks():
                        modality = graph.stages[stage_id].final_output_type
                        delivery = recovery.record_chunk(stage_id, chunk)
                        self._reserve_chunk(chunk)
                        self._reserve_journal(stage_id, recovery.journal)
                        if delivery is Delivery.SEND:
                            yield ClientOutput(modality, chunk)
                        elif delivery is Delivery.BUFFER:
                            metrics.record_first_output(modality)
                            await recovery.buffer.add(stage_id, chunk)
                recovery.finish()
                break
            except RequestError as error:
                await recovery.recover(error, attempt.failure_source)
        self._reports = attempt.receiver.reports
        recovery.journal.clear()
        budget.release(self._journal_bytes)
        async for stage_id, chunk in recovery.buffer.chunks():
            yield ClientOutput(graph.stages[stage_id].final_output_type, chunk)

    def _reserve_chunk(self, chunk: Chunk) -> None:
        """Reserve more memory if this chunk is larger than the credit window and than every earlier chunk."""
        size = sum(tensor.nbytes for tensor in chunk.tensors.values())
        if size > max(self.chunk_bytes, streams.WINDOW):
            budget.reserve(_CHUNK_COPIES * (size - self.chunk_bytes))
            self.chunk_bytes = size

    def _reserve_journal(self, stage_id: int, journal: Journal) -> None:
        """Reserve memory for the journal. If there is none, the request continues but cannot resume."""
        # The journal counts twice, because resuming sends a copy of it to the stage.
        growth = 2 * journal.size - self._journal_bytes
        if growth < _JOURNAL_STEP_BYTES:
            return
        if budget.try_reserve(growth):
            self._journal_bytes += growth
        else:
            journal.disable(stage_id, "has given more text than the gateway has memory to keep")
            budget.release(self._journal_bytes)
            self._journal_bytes = 0
