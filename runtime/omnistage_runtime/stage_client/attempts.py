"""One try at a request, on replicas that are already chosen: announce it, feed it, and collect."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from omnistage_api import Json, wiring
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.frames import Frame
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.stage_client import ordering
from omnistage_runtime.stage_client.journal import Journal
from omnistage_runtime.stage_client.replica import StageReplica
from omnistage_runtime.telemetry import request_scope, tracing


class StageCall(NamedTuple):
    stage_id: int
    params: Json
    emit: bool
    inputs: Sequence[Chunk] = ()
    """What the gateway gives this stage itself, though other stages may feed it too."""


class FailureSource(NamedTuple):
    error: RequestError
    suspect: StageReplica
    reporter: StageReplica
    """The replica that lost its link to the suspect, or else the suspect itself."""
    was_accepted: bool
    """Whether every stage had accepted the request by then."""


class RequestAttempt:
    def __init__(
        self,
        graph: wiring.Graph,
        attempt_id: messages.AttemptId,
        bound: dict[int, StageReplica],
        journal: Journal | None = None,
    ) -> None:
        """With a `journal`, the stages start where that says, and send what it needs."""
        self._stages, self._ticket, self._bound, self._journal = graph.stages, attempt_id, bound, journal
        self._connections = {
            stage_id: replica.connection for stage_id, replica in bound.items() if replica.connection
        }
        self._feeders = {each: [n for n in self._stages[each].input_sources if n in bound] for each in bound}
        self._terms: dict[int, messages.Accepted] = {}
        self._gifts: dict[int, Sequence[Chunk]] = {}
        self._sole_targets: dict[int, int] = {}
        self._released: set[int] = set()
        self._spared = set(bound)
        self._span = tracing.Span()
        self.receiver = ordering.OrderedReceiver(attempt_id, bound)
        self.failure_source: FailureSource | None = None
        """For the first thing that went wrong in a stage."""
        self.on_accepted: Callable[[], object] = lambda: None
        """Called once every stage has accepted the request."""

    def announce(
        self, legs: Sequence[StageCall], inputs: Sequence[Chunk] = (), admitted: bool = False
    ) -> None:
        """`inputs` are for each stage that no other one feeds."""
        self._span = tracing.start("attempt", {"omnistage.attempt": self._ticket.attempt})
        journal, trace = self._journal, self._span.carrier()
        marks = journal.marks() if journal else {}
        for stage_id, params, emit, own in legs:
            feeders = self._feeders[stage_id]
            if not feeders or own:
                self._gifts[stage_id] = [*(() if feeders else inputs), *own]
                feeders.append(messages.GATEWAY)
            targets = {n: self._bound[n].address for n in self._targets(stage_id)}
            if len(targets) == 1 and not emit:
                (self._sole_targets[stage_id],) = targets
            self._bound[stage_id].requests[self._ticket] = self
            announcement = messages.Announce(
                *(self._ticket, params, feeders, targets, emit, trace),
                resumable=journal is not None,
                admitted=admitted,
                mark=marks.get(stage_id),
                said=journal.said(stage_id) if journal else b"",
            )
            self._connections[stage_id].send(announcement)

    def deliver(self, connection: Connection, frame: Frame) -> None:
        match frame.message:
            case messages.Data():
                self.receiver.deliver(connection, frame)
            case messages.End():
                self.receiver.deliver(connection, frame)
                self._end_if_spent()
            case messages.Accepted(sender=stage_id) as terms:
                self._terms[stage_id] = terms
                if len(self._terms) == len(self._bound):
                    self._feed()
            case messages.Failed(_, message, status, param, code, retry_after, lost):
                stage_id = next(n for n, each in self._connections.items() if each is connection)
                suspect = lost if lost is not None and lost in self._bound else stage_id
                self._break(stage_id, suspect, RequestError(message, status, param, code, retry_after))
            case messages.Released(sender=stage_id):
                self._released.add(stage_id)

    def lose(self, stage_id: int) -> None:
        if self.receiver.awaits(stage_id):
            message = f"The stage {self._stages[stage_id].model_stage} went away during the request."
            self._break(stage_id, stage_id, UnavailableError(message))

    def close(self) -> None:
        self._span.end()
        for replica in self._bound.values():
            if replica.requests.pop(self._ticket, None) and self.receiver.awaits(replica.stage_id):
                self._connections[replica.stage_id].send(messages.Abort(self._ticket))

    def _targets(self, stage_id: int) -> list[int]:
        return [each for each, feeders in self._feeders.items() if stage_id in feeders]

    def _after(self, stage_id: int) -> set[int]:
        return {each for target in self._targets(stage_id) for each in (target, *self._after(target))}

    def _break(self, stage_id: int, suspect: int, error: RequestError) -> None:
        if not self.failure_source and self._go_on_without(stage_id, error):
            return
        if not self.failure_source:
            fed = len(self._terms) == len(self._bound)
            self.failure_source = FailureSource(error, self._bound[suspect], self._bound[stage_id], fed)
            winds_down = fed and error.status == 503 and self._is_heard_through_others(suspect)
            self._stop(self._spared - self._after(suspect) if winds_down else set(self._spared), error)
        self._stop(self._spared & {stage_id}, error)
        self._end_if_spent()

    def _is_heard_through_others(self, stage_id: int) -> bool:
        """If so, they first use up what it has sent, which need not then be made again.

        It also shows how far the stage had come. Otherwise a request that kills it would seem to go forward.
        """
        return bool(
            self._journal and not self._journal.not_resumable_reason and not self._journal.hears(stage_id)
        )

    def _stop(self, stage_ids: set[int], error: RequestError) -> None:
        self._spared -= stage_ids
        for stage_id in filter(self.receiver.awaits, stage_ids):
            self._connections[stage_id].send(messages.Abort(self._ticket))
            for target in self._spared.intersection(self._targets(stage_id)):
                self._tell(target, error)

    def _end_if_spent(self) -> None:
        if self.failure_source and not any(map(self.receiver.awaits, self._spared)):
            self._fail(self.failure_source.error)

    def _go_on_without(self, stage_id: int, error: RequestError) -> bool:
        target = self._sole_targets.get(stage_id)
        if target is None or target not in self._released:
            return False
        self._tell(target, error)
        self.receiver.excuse(stage_id)
        return True

    def _tell(self, target: int, error: RequestError) -> None:
        """Its input ends with this, after the chunks that it has."""
        self._connections[target].send(messages.Failed(self._ticket, error.message, 503, None, None))

    def _feed(self) -> None:
        gifts, self._gifts = self._gifts, {}
        if self._journal:
            self._journal.open(self._terms.values(), self._feeders)
        try:
            for stage_id, chunks in gifts.items():
                send_input(self._connections[stage_id], self._ticket, chunks)
        except streams.ConnectionLostError:
            self.lose(stage_id)
        except RequestError as error:
            self._fail(error)
        else:
            self.on_accepted()

    def _fail(self, error: RequestError) -> None:
        """Stop the other stages now: a slow client may take long to read as far as the error."""
        request_scope.mark_span_failed(self._span, error)
        self.receiver.fail(error)
        self.close()


def send_input(connection: Connection, attempt_id: messages.AttemptId, chunks: Sequence[Chunk]) -> None:
    """Send a request's whole input."""
    with streams.StreamSender(connection, attempt_id, messages.GATEWAY) as outlet:
        for chunk in chunks:
            outlet.send_without_credit(chunk)
        outlet.end()


def stage_metrics(graph: wiring.Graph, reports: dict[int, Json]) -> list[Json]:
    """What each stage spent on a request, as clients get it in `stage_metrics`."""
    return [
        {"stage": graph.stages[stage_id].model_stage, "stage_id": stage_id} | spent
        for stage_id, spent in sorted(reports.items())
    ]
