"""One request's part in one stage, from its announcement to its one ending."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

from omnistage_runtime import abilities, errors, input_stages, processors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.errors import BusyError, RequestError, UnavailableError
from omnistage_runtime.resuming import Way
from omnistage_runtime.stage import metrics, request_stats
from omnistage_runtime.stage.downstream import DownstreamPool, DownstreamReplica
from omnistage_runtime.stage.loading import LoadedStage
from omnistage_runtime.stage.processed_edge import ProcessedEdge
from omnistage_runtime.stage.resumption import StageResumption
from omnistage_runtime.telemetry import request_scope, tracing

logger = logging.getLogger(__name__)

State: TypeAlias = Literal["announced", "starved", "blocked", "working"]
Gate: TypeAlias = Callable[["StageRequest"], object]


class StageRequest:
    """One stage's part of one attempt at a request."""

    def __init__(
        self,
        announcement: messages.Announce,
        gateway: Connection,
        loaded: LoadedStage,
        targets: DownstreamPool,
        gate: Gate,
    ) -> None:
        self.attempt_id, self.gateway = announcement.attempt_id, gateway
        self.receiver = streams.StreamReceiver(announcement.attempt_id, announcement.input_sources)
        self.request, self._loaded, self._targets = announcement, loaded, targets
        self._name = loaded.stage.model_stage
        self._account = request_stats.RequestStats()
        self._gate = gate
        self._outlets: Sequence[streams.StreamSender] = ()
        self.status: int | None = None
        """How it ended, as an HTTP status: 499 if it was aborted."""

    @property
    def state(self) -> State:
        """An engine that reads ahead of its work, as Code2Wav does, may be at work while it is starved."""
        if not self.receiver.begun.is_set():
            return "announced"
        if any(outlet.blocked for outlet in self._outlets):
            return "blocked"
        return "starved" if self.receiver.starved else "working"

    @property
    def produced(self) -> int:
        """The chunks that the engine has given so far."""
        return self._account.chunks

    def fail(self, error: RequestError) -> None:
        """Report `error` to the gateway, which then aborts the request in all of its stages."""
        self.gateway.send(failed_message(self.attempt_id, error))

    async def run(self) -> None:
        """Serve the request, and tell the gateway how it ended. Cancelling this is how it is aborted."""
        outcome, stay = "failed", _in_stage(self._name, self.attempt_id, self.request.trace)
        active, seconds = metrics.ACTIVE.labels(self._name), metrics.SECONDS.labels(self._name)
        # Not a method: a link that this request opens keeps its context, and must not keep the job.
        release = functools.partial(
            self.gateway.send, messages.Released(self.attempt_id, self._loaded.stage.stage_id)
        )
        try:
            with stay, active.track_inprogress(), seconds.time():
                self._admit()
                with self._loaded.engine.hold(self.request.params), input_stages.on_release(release):
                    await self._serve(StageResumption(self.request, self._loaded))
            outcome, self.status = "finished", 200
        except asyncio.CancelledError:
            outcome, self.status = "aborted", 499
            raise
        except Exception as error:
            described = self._describe(error)
            self.status = described.status
            self.fail(described)
        finally:
            metrics.ENDED.labels(self._name, outcome).inc()

    def _admit(self) -> None:
        engine, params = self._loaded.engine, self.request.params
        abilities.check(params, engine.abilities, self._name)
        if self.request.admitted:
            with contextlib.suppress(BusyError):
                engine.admit(params)
        else:
            self._gate(self)
            engine.admit(params)

    def _describe(self, error: Exception) -> RequestError:
        """If the engine itself has died, the request is not at fault, and another replica may serve it."""
        described = to_request_error(error, self.attempt_id.request, self._name)
        try:
            if described.code == "stage_failed":
                self._loaded.engine.check()
        except Exception:
            return UnavailableError(f"The engine of the stage {self._name} died during the request.")
        return described

    async def _serve(self, resumption: StageResumption) -> None:
        stage_id = self._loaded.stage.stage_id
        targets = [await self._targets.reach(*each) for each in self.request.targets.items()]
        with contextlib.ExitStack() as stack:
            *onward, back = self._outlets = [
                stack.enter_context(streams.StreamSender(connection, self.attempt_id, stage_id))
                for connection in (*(target.connection for target in targets), self.gateway)
            ]
            resumption.mark(onward, back, self.receiver.dependencies)
            self.gateway.send(
                messages.Accepted(self.attempt_id, stage_id, resumption.way, resumption.not_resumable_reason)
            )
            # An engine may answer without reading its input, and must not overtake the announcements.
            await self.receiver.begun.wait()
            tracing.current().event("input")
            self._account.begin()
            edges = list(zip(targets, onward, strict=True))
            await self._branch(resumption, edges, back)
            for outlet in onward:
                outlet.end()
            for outlet in onward:
                await outlet.confirmed()
            back.end(self._account.report())

    async def _branch(
        self,
        resumption: StageResumption,
        edges: Sequence[tuple[DownstreamReplica, streams.StreamSender]],
        back: streams.StreamSender,
    ) -> None:
        client = [back] if self.request.emit or resumption.way is Way.CONTINUE else []
        if not (producer := self._loaded.processors.producer):
            await self._generate(resumption, [outlet for _, outlet in edges], client)
            return
        branches = [ProcessedEdge(producer, self._context(target.model), outlet) for target, outlet in edges]
        async with asyncio.TaskGroup() as tasks:
            for branch in branches:
                tasks.create_task(branch.run())
            await self._generate(resumption, branches, client)
            for branch in branches:
                await branch.end()

    async def _generate(
        self,
        resumption: StageResumption,
        onward: Sequence[ProcessedEdge | streams.StreamSender],
        client: Sequence[streams.StreamSender],
    ) -> None:
        for chunk in resumption.said:
            self._account.count(chunk)
            for listener in onward:
                await listener.send(chunk)
        builder, produced = self._loaded.processors.builder, metrics.CHUNKS.labels(self._name)
        inputs = received = resumption.follow(self._received())
        # The gateway comes first, so that a chunk counts in the basis of what later stages make of it.
        listeners = [*client, *onward]
        async with contextlib.AsyncExitStack() as stack:
            if builder:
                inputs = builder.run(self._context(self._loaded.model), received)
                stack.push_async_callback(inputs.aclose)
            outputs = resumption.generate(inputs)
            stack.push_async_callback(outputs.aclose)
            async for chunk in outputs:
                produced.inc()
                self._account.count(chunk)
                for listener in listeners:
                    await listener.send(chunk)
        # An engine may stop reading early, but its feeders need credit in order to finish.
        async for _ in received:
            pass

    async def _received(self) -> AsyncGenerator[Chunk, None]:
        held: list[Chunk] = []
        async for _, chunk in self.receiver.chunks():
            if self._loaded.graph.async_chunk:
                yield chunk
            else:
                held.append(chunk)
        for chunk in held:
            yield chunk

    def _context(self, target: processors.Model) -> processors.Context:
        own, tokenizer = self._loaded.model, self._loaded.engine.tokenizer
        return processors.Context(self.attempt_id.request, self.request.params, own, target, tokenizer)


def to_request_error(error: Exception, request: str, stage: str) -> RequestError:
    """What the client is told of a failure. One that was not worded for it is logged."""
    cause = errors.first_error(error)
    if isinstance(cause, RequestError):
        return cause
    logger.error("Request %s failed", request, exc_info=cause)
    message = f"The stage {stage} failed with {type(cause).__name__}; its log has the details."
    return RequestError(message, 500, code="stage_failed")


def failed_message(attempt_id: messages.AttemptId, error: RequestError) -> messages.Failed:
    lost = error.stage_id if isinstance(error, streams.ConnectionLostError) else None
    return messages.Failed(
        attempt_id, error.message, error.status, error.param, error.code, error.retry_after, lost
    )


@contextlib.contextmanager
def _in_stage(stage: str, attempt_id: messages.AttemptId, parent: Mapping[str, str]) -> Iterator[None]:
    with request_scope.track(attempt_id.request, stage, parent) as here:
        here.subject = f"Attempt {attempt_id.attempt}"
        here.span.set_attributes({"omnistage.stage": stage, "omnistage.attempt": attempt_id.attempt})
        yield
