"""One attempt at a request, on replicas that are already chosen."""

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
    """What one stage is asked to do for a request."""

    stage_id: int
    params: Json
    returns_output: bool
    """Whether the stage's output is returned to the caller."""
    inputs: Sequence[Chunk] = ()
    """Chunks that the gateway sends directly to this stage, besides those of its upstream stages."""


class FailureSource(NamedTuple):
    """The first failure of an attempt, and the replica that probably caused it."""

    error: RequestError
    suspect: StageReplica
    reporter: StageReplica
    """The replica that reported the failure.

    It is the suspect, or a replica that lost its connection to it.
    """
    was_accepted: bool
    """Whether every stage had accepted the request by then."""


class RequestAttempt:
    """Announces a request to one replica of each stage, sends its input, and collects its output.

    Read the output from `receiver`. Closing the attempt aborts the stages that have not finished.
    """

    def __init__(
        self,
        graph: wiring.Graph,
        attempt_id: messages.AttemptId,
        replicas: dict[int, StageReplica],
        journal: Journal | None = None,
    ) -> None:
        """Prepare an attempt on `replicas`, which has one replica for each stage id.

        With a `journal`, the attempt is resumable. Each stage then starts from the position that the journal
        has recorded, and sends the chunks and marks that the journal needs in order to record further
        progress.
        """
        self._stages = graph.stages
        self._attempt_id = attempt_id
        self._replicas = replicas
        self._journal = journal
        self._connections: dict[int, Connection] = {}
        self._input_sources: dict[int, list[int]] = {}
        for stage_id, replica in replicas.items():
            if replica.connection:
                self._connections[stage_id] = replica.connection
            sources = graph.stages[stage_id].input_sources
            self._input_sources[stage_id] = [source for source in sources if source in replicas]
        self._acceptances: dict[int, messages.Accepted] = {}
        self._unsent_inputs: dict[int, Sequence[Chunk]] = {}
        # Maps a stage to its one downstream stage, if neither the caller nor any other stage takes its
        # output.
        self._sole_targets: dict[int, int] = {}
        # The stages that have said that they can finish without their upstream stages.
        self._released: set[int] = set()
        self._not_aborted = set(replicas)
        self._span = tracing.Span()
        self.receiver = ordering.OrderedReceiver(attempt_id, replicas)
        self.failure_source: FailureSource | None = None
        """Set when the first stage fails."""
        self.on_accepted: Callable[[], object] = lambda: None
        """Called once every stage has accepted the request."""

    def announce(
        self, calls: Sequence[StageCall], inputs: Sequence[Chunk] = (), was_accepted_before: bool = False
    ) -> None:
        """Send every stage its announcement. The input is sent later, once all stages have accepted.

        `inputs` go to each stage that has no upstream stage. `was_accepted_before` says that all stages
        accepted an earlier attempt, so that no stage may reject this attempt as busy.
        """
        self._span = tracing.start("attempt", {"omnistage.attempt": self._attempt_id.attempt})
        journal = self._journal
        trace = self._span.carrier()
        marks = journal.marks() if journal else {}
        for call in calls:
            stage_id = call.stage_id
            has_upstream = bool(self._input_sources[stage_id])
            stage_inputs = [*call.inputs] if has_upstream else [*inputs, *call.inputs]
            if stage_inputs or not has_upstream:
                self._unsent_inputs[stage_id] = stage_inputs
                self._input_sources[stage_id].append(messages.GATEWAY)
            targets = {target: self._replicas[target].address for target in self._targets(stage_id)}
            if len(targets) == 1 and not call.returns_output:
                self._sole_targets[stage_id] = next(iter(targets))
            self._replicas[stage_id].requests[self._attempt_id] = self
            announcement = messages.Announce(
                attempt_id=self._attempt_id,
                params=call.params,
                input_sources=self._input_sources[stage_id],
                targets=targets,
                emit=call.returns_output,
                trace=trace,
                resumable=journal is not None,
                admitted=was_accepted_before,
                mark=marks.get(stage_id),
                emitted=journal.packed_chunks(stage_id) if journal else b"",
            )
            self._connections[stage_id].send(announcement)

    def deliver(self, connection: Connection, frame: Frame) -> None:
        """Handle a frame from one of the stages."""
        match frame.message:
            case messages.Data():
                self.receiver.deliver(connection, frame)
            case messages.End():
                self.receiver.deliver(connection, frame)
                self._fail_once_all_stages_have_ended()
            case messages.Accepted(sender=stage_id) as acceptance:
                self._acceptances[stage_id] = acceptance
                if self._is_accepted():
                    self._send_inputs()
            case messages.Failed(lost_stage=lost_stage) as failed:
                stage_id = next(stage for stage, other in self._connections.items() if other is connection)
                suspect = lost_stage if lost_stage is not None and lost_stage in self._replicas else stage_id
                error = RequestError(
                    failed.message, failed.status, failed.param, failed.code, failed.retry_after
                )
                self._on_stage_failed(stage_id, suspect, error)
            case messages.Released(sender=stage_id):
                self._released.add(stage_id)

    def connection_lost(self, stage_id: int) -> None:
        """Handle the loss of a stage's connection. That is a failure unless the stage has finished."""
        if self.receiver.expects(stage_id):
            message = f"The stage {self._stages[stage_id].model_stage} disconnected during the request."
            self._on_stage_failed(stage_id, stage_id, UnavailableError(message))

    def close(self) -> None:
        """End the attempt, and abort the stages that have not finished."""
        self._span.end()
        for replica in self._replicas.values():
            was_open = replica.requests.pop(self._attempt_id, None) is not None
            if was_open and self.receiver.expects(replica.stage_id):
                self._connections[replica.stage_id].send(messages.Abort(self._attempt_id))

    def _is_accepted(self) -> bool:
        return len(self._acceptances) == len(self._replicas)

    def _targets(self, stage_id: int) -> list[int]:
        return [target for target, sources in self._input_sources.items() if stage_id in sources]

    def _downstream(self, stage_id: int) -> set[int]:
        """Return every stage that depends on this one, directly or not."""
        found: set[int] = set()
        for target in self._targets(stage_id):
            found |= {target, *self._downstream(target)}
        return found

    def _on_stage_failed(self, stage_id: int, suspect: int, error: RequestError) -> None:
        """Handle the failure of the stage `stage_id`, which the stage `suspect` probably caused."""
        if not self.failure_source:
            if self._continue_without(stage_id, error):
                return
            self.failure_source = FailureSource(
                error=error,
                suspect=self._replicas[suspect],
                reporter=self._replicas[stage_id],
                was_accepted=self._is_accepted(),
            )
            to_abort = set(self._not_aborted)
            if self._is_accepted() and error.status == 503 and self._should_let_downstream_finish(suspect):
                to_abort -= self._downstream(suspect)
            self._abort(to_abort, error)
        self._abort(self._not_aborted & {stage_id}, error)
        self._fail_once_all_stages_have_ended()

    def _should_let_downstream_finish(self, stage_id: int) -> bool:
        """Return whether the stages after a lost stage should finish the input that they already have.

        They should if the request can be resumed, and the lost stage sends no chunks to the gateway. The
        journal then learns of that stage's progress only from the output of its downstream stages.

        Letting them finish has two benefits. The next attempt need not repeat the lost stage's work. And the
        journal records exactly where the stage was lost. Without that, if a request crashed the stage at the
        same point in every attempt, each attempt could deliver a little more output, and so seem to make
        progress.
        """
        if not self._journal or self._journal.not_resumable_reason:
            return False
        return not self._journal.receives_from(stage_id)

    def _abort(self, stage_ids: set[int], error: RequestError) -> None:
        """Abort these stages.

        Their downstream stages that keep running get `error` at the end of their input.
        """
        self._not_aborted -= stage_ids
        for stage_id in filter(self.receiver.expects, stage_ids):
            self._connections[stage_id].send(messages.Abort(self._attempt_id))
            for target in self._not_aborted.intersection(self._targets(stage_id)):
                self._fail_input(target, error)

    def _fail_once_all_stages_have_ended(self) -> None:
        """If a stage has failed, and every other stage has ended or was aborted, fail the attempt."""
        if self.failure_source and not any(map(self.receiver.expects, self._not_aborted)):
            self._fail(self.failure_source.error)

    def _continue_without(self, stage_id: int, error: RequestError) -> bool:
        """Try to continue the request without a failed stage, and return whether that is possible.

        It is possible if the stage's output goes to only one downstream stage, and that stage has sent
        `Released` to say that it can finish without more input.
        """
        target = self._sole_targets.get(stage_id)
        if target is None or target not in self._released:
            return False
        self._fail_input(target, error)
        self.receiver.mark_ended(stage_id)
        return True

    def _fail_input(self, target: int, error: RequestError) -> None:
        """End a stage's input with this error, after the chunks that it already has."""
        failed = messages.Failed(self._attempt_id, message=error.message, status=503, param=None, code=None)
        self._connections[target].send(failed)

    def _send_inputs(self) -> None:
        inputs = self._unsent_inputs
        self._unsent_inputs = {}
        if self._journal:
            self._journal.begin_attempt(self._acceptances.values(), self._input_sources)
        try:
            for stage_id, chunks in inputs.items():
                send_input(self._connections[stage_id], self._attempt_id, chunks)
        except streams.ConnectionLostError:
            self.connection_lost(stage_id)
        except RequestError as error:
            self._fail(error)
        else:
            self.on_accepted()

    def _fail(self, error: RequestError) -> None:
        """End the output with an error, and abort the stages.

        The abort does not wait until the client reads the error, because a slow client may read it much
        later.
        """
        request_scope.mark_span_failed(self._span, error)
        self.receiver.fail(error)
        self.close()


def send_input(connection: Connection, attempt_id: messages.AttemptId, chunks: Sequence[Chunk]) -> None:
    """Send a request's whole input."""
    with streams.StreamSender(connection, attempt_id, messages.GATEWAY) as sender:
        for chunk in chunks:
            sender.send_without_credit(chunk)
        sender.end()


def stage_metrics(graph: wiring.Graph, reports: dict[int, Json]) -> list[Json]:
    """Return each stage's times and counts for a request, as clients get them in `stage_metrics`."""
    return [
        {"stage": graph.stages[stage_id].model_stage, "stage_id": stage_id} | report
        for stage_id, report in sorted(reports.items())
    ]
