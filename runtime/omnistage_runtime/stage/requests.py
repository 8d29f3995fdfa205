"""Runs one request in a stage, from its announcement to its end."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import Literal, TypeAlias

from omnistage_runtime import abilities, errors, input_stages, processors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.streams import StreamSender
from omnistage_runtime.errors import BusyError, RequestError, UnavailableError
from omnistage_runtime.resuming import Way
from omnistage_runtime.stage import metrics
from omnistage_runtime.stage.downstream import DownstreamPool, DownstreamReplica
from omnistage_runtime.stage.loading import LoadedStage
from omnistage_runtime.stage.processed_edge import ProcessedEdge
from omnistage_runtime.stage.request_stats import RequestStats
from omnistage_runtime.stage.resumption import StageResumption
from omnistage_runtime.telemetry import request_scope, tracing

logger = logging.getLogger(__name__)

State: TypeAlias = Literal["announced", "starved", "blocked", "working"]
"""What a request is doing.

"announced" means that no input has arrived yet. "starved" means that it waits for more input, and "blocked"
that it waits for a receiver to read its output. "working" means that the engine has it.
"""
AdmissionCheck: TypeAlias = Callable[["StageRequest"], object]
"""Raises RequestError to reject a request."""


class StageRequest:
    """One stage's part of one attempt at a request."""

    def __init__(
        self,
        announcement: messages.Announce,
        gateway: Connection,
        loaded: LoadedStage,
        downstream: DownstreamPool,
        check_admission: AdmissionCheck,
    ) -> None:
        self.attempt_id = announcement.attempt_id
        self.gateway = gateway
        self.receiver = streams.StreamReceiver(announcement.attempt_id, announcement.input_sources)
        self.status: int | None = None
        """How the request ended, as an HTTP status, or None while it is open. It is 499 after an abort."""
        self._announcement = announcement
        self._loaded = loaded
        self._downstream = downstream
        self._check_admission = check_admission
        self._stage_name = loaded.stage.model_stage
        self._stats = RequestStats()
        self._senders: Sequence[StreamSender] = ()

    @property
    def state(self) -> State:
        """The request's state.

        An engine that reads ahead, as Code2Wav does, may be working while "starved".
        """
        if not self.receiver.begun.is_set():
            return "announced"
        if any(sender.blocked for sender in self._senders):
            return "blocked"
        return "starved" if self.receiver.starved else "working"

    @property
    def produced(self) -> int:
        """How many chunks the engine has produced so far."""
        return self._stats.chunks

    def fail(self, error: RequestError) -> None:
        """Report `error` to the gateway, which then aborts the request in all of its stages."""
        self.gateway.send(failed_message(self.attempt_id, error))

    async def run(self) -> None:
        """Serve the request, and tell the gateway how it ended. Cancel this to abort the request."""
        outcome = "failed"
        # `release` is stored in a context variable, which any connection that this request opens inherits. It
        # is not a bound method, because that connection would then keep the request alive.
        release = functools.partial(
            self.gateway.send, messages.Released(self.attempt_id, self._loaded.stage.stage_id)
        )
        try:
            with _tracking(self._stage_name, self._announcement):
                self._admit()
                with self._loaded.engine.hold(self._announcement.params), input_stages.on_release(release):
                    await self._serve(StageResumption(self._announcement, self._loaded))
            outcome = "finished"
            self.status = 200
        except asyncio.CancelledError:
            outcome = "aborted"
            self.status = 499
            raise
        except Exception as error:
            request_error = self._to_request_error(error)
            self.status = request_error.status
            self.fail(request_error)
        finally:
            metrics.ENDED.labels(self._stage_name, outcome).inc()

    def _admit(self) -> None:
        """Raise RequestError to reject the request.

        A request that was accepted before is never rejected as busy.
        """
        engine = self._loaded.engine
        params = self._announcement.params
        abilities.check(params, engine.abilities, self._stage_name)
        if self._announcement.admitted:
            with contextlib.suppress(BusyError):
                engine.admit(params)
        else:
            self._check_admission(self)
            engine.admit(params)

    def _to_request_error(self, error: Exception) -> RequestError:
        """Return the error for the gateway. If the engine has died, another replica may serve the request."""
        request_error = to_request_error(error, self.attempt_id.request, self._stage_name)
        try:
            if request_error.code == "stage_failed":
                self._loaded.engine.check()
        except Exception:
            return UnavailableError(f"The engine of the stage {self._stage_name} died during the request.")
        return request_error

    async def _serve(self, resumption: StageResumption) -> None:
        stage_id = self._loaded.stage.stage_id
        targets = [
            await self._downstream.connect(target_id, address)
            for target_id, address in self._announcement.targets.items()
        ]
        with contextlib.ExitStack() as stack:

            def open_stream(connection: Connection) -> StreamSender:
                return stack.enter_context(StreamSender(connection, self.attempt_id, stage_id))

            to_targets = [open_stream(target.connection) for target in targets]
            to_gateway = open_stream(self.gateway)
            self._senders = [*to_targets, to_gateway]
            resumption.configure_senders(to_targets, to_gateway, self.receiver.dependencies)
            self.gateway.send(
                messages.Accepted(self.attempt_id, stage_id, resumption.way, resumption.not_resumable_reason)
            )
            # Wait for the first input, which the gateway sends only after every stage has accepted. An engine
            # may produce output without reading input, and that output must not reach a stage before the
            # announcement does.
            await self.receiver.begun.wait()
            tracing.current().event("input")
            self._stats.begin()
            await self._run_edges(resumption, list(zip(targets, to_targets, strict=True)), to_gateway)
            for sender in to_targets:
                sender.end()
            for sender in to_targets:
                await sender.confirmed()
            to_gateway.end(self._stats.report())

    async def _run_edges(
        self,
        resumption: StageResumption,
        edges: Sequence[tuple[DownstreamReplica, StreamSender]],
        to_gateway: StreamSender,
    ) -> None:
        """Run the engine, and the stage's producer on each outgoing edge if it has one."""
        gateway_wants_output = self._announcement.emit or resumption.way is Way.CONTINUE
        gateway = to_gateway if gateway_wants_output else None
        producer = self._loaded.processors.producer
        if not producer:
            await self._run_engine(resumption, [sender for _, sender in edges], gateway)
            return
        processed = [
            ProcessedEdge(producer, self._processor_context(target.model), sender) for target, sender in edges
        ]
        async with asyncio.TaskGroup() as tasks:
            for edge in processed:
                tasks.create_task(edge.run())
            await self._run_engine(resumption, processed, gateway)
            for edge in processed:
                await edge.end()

    async def _run_engine(
        self,
        resumption: StageResumption,
        edges: Sequence[ProcessedEdge | StreamSender],
        gateway: StreamSender | None,
    ) -> None:
        # The gateway already has an earlier attempt's chunks, but the downstream stages need them again.
        for chunk in resumption.emitted:
            self._stats.count(chunk)
            for edge in edges:
                await edge.send(chunk)
        # Send each chunk to the gateway first. That adds the chunk to `dependencies`, which the downstream
        # stages then attach to their own output.
        destinations = [gateway, *edges] if gateway else edges
        builder = self._loaded.processors.builder
        chunk_counter = metrics.CHUNKS.labels(self._stage_name)
        received = resumption.track_input(self._received())
        inputs = received
        async with contextlib.AsyncExitStack() as stack:
            if builder:
                inputs = builder.run(self._processor_context(self._loaded.model), received)
                stack.push_async_callback(inputs.aclose)
            outputs = resumption.generate(inputs)
            stack.push_async_callback(outputs.aclose)
            async for chunk in outputs:
                chunk_counter.inc()
                self._stats.count(chunk)
                for destination in destinations:
                    await destination.send(chunk)
        # An engine may stop reading early, but its upstream stages need credit in order to finish.
        async for _ in received:
            pass

    async def _received(self) -> AsyncGenerator[Chunk, None]:
        """Yield the input chunks: as they arrive with `async_chunk`, and otherwise after the last one."""
        buffered: list[Chunk] = []
        async for _, chunk in self.receiver.chunks():
            if self._loaded.graph.async_chunk:
                yield chunk
            else:
                buffered.append(chunk)
        for chunk in buffered:
            yield chunk

    def _processor_context(self, target: processors.Model) -> processors.Context:
        return processors.Context(
            request_id=self.attempt_id.request,
            params=self._announcement.params,
            own=self._loaded.model,
            target=target,
            tokenizer=self._loaded.engine.tokenizer,
        )


def to_request_error(error: Exception, request: str, stage: str) -> RequestError:
    """Return the error for the client. Anything but a RequestError is logged, and its message is withheld."""
    cause = errors.first_error(error)
    if isinstance(cause, RequestError):
        return cause
    logger.error("Request %s failed", request, exc_info=cause)
    message = f"The stage {stage} failed with {type(cause).__name__}; its log has the details."
    return RequestError(message, 500, code="stage_failed")


def failed_message(attempt_id: messages.AttemptId, error: RequestError) -> messages.Failed:
    """Return the message that reports `error` to the gateway."""
    lost_stage = error.stage_id if isinstance(error, streams.ConnectionLostError) else None
    return messages.Failed(
        attempt_id=attempt_id,
        message=error.message,
        status=error.status,
        param=error.param,
        code=error.code,
        retry_after=error.retry_after,
        lost_stage=lost_stage,
    )


@contextlib.contextmanager
def _tracking(stage: str, announcement: messages.Announce) -> Iterator[None]:
    """Log, trace and measure the request while the block runs."""
    request_id, attempt = announcement.attempt_id
    with request_scope.track(request_id, stage, announcement.trace) as scope:
        scope.subject = f"Attempt {attempt}"
        scope.span.set_attributes({"omnistage.stage": stage, "omnistage.attempt": attempt})
        with metrics.ACTIVE.labels(stage).track_inprogress(), metrics.SECONDS.labels(stage).time():
            yield
