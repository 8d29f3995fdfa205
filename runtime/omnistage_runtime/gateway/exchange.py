"""One request's passage through the stages: bind it to replicas, announce it, feed it, and collect."""

import contextlib
import itertools
import time
import uuid
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.routes import Route
from omnistage_api.topology import OutputType
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import flow, messages
from omnistage_runtime.connectors.frames import Frame
from omnistage_runtime.connectors.link import Link
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.gateway import metrics
from omnistage_runtime.gateway.replicas import Replica, Replicas

IDLE_SECONDS = 300.0
# A request that kills its stage must not be offered to every replica in turn.
_ATTEMPTS = 2


class Leg(NamedTuple):
    stage_id: int
    params: Json
    emit: bool
    inputs: Sequence[Chunk] = ()
    """What the gateway gives this stage itself, though other stages may feed it too."""


class Output(NamedTuple):
    modality: OutputType | None
    chunk: Chunk


def legs(stage_ids: Route, params: Json, emit: bool = True) -> list[Leg]:
    """A run of stages that share their parameters. With `emit`, the last one's output is wanted."""
    return [Leg(stage_id, params, emit and stage_id == stage_ids[-1]) for stage_id in stage_ids]


@dataclass
class Exchange:
    replicas: Replicas
    route: str
    legs: Sequence[Leg]
    inputs: Sequence[Chunk]
    """For each stage that no other one feeds."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    _reports: dict[int, Json] = field(default_factory=dict, init=False)

    def stage_metrics(self) -> list[Json]:
        """What each stage spent on the request, once `outputs` has ended."""
        stages = self.replicas.graph.stages
        return [
            {"stage": stages[stage_id].model_stage, "stage_id": stage_id} | report
            for stage_id, report in sorted(self._reports.items())
        ]

    async def outputs(self) -> AsyncGenerator[Output, None]:
        """The wanted outputs as they arrive. Closing this early aborts the request in every stage."""
        outcome, started = "aborted", time.monotonic()
        seen: set[OutputType | None] = set()
        try:
            with metrics.ACTIVE.labels(self.route).track_inprogress():
                async with contextlib.aclosing(self._attempts()) as chunks:
                    async for stage_id, chunk in chunks:
                        modality = self.replicas.graph.stages[stage_id].final_output_type
                        if modality not in seen:
                            seen.add(modality)
                            metrics.FIRST_OUTPUT.labels(self.route, modality).observe(
                                time.monotonic() - started
                            )
                        yield Output(modality, chunk)
            outcome = "finished"
        except RequestError:
            outcome = "failed"
            raise
        finally:
            metrics.ENDED.labels(self.route, outcome).inc()
            metrics.SECONDS.labels(self.route).observe(time.monotonic() - started)

    def _bind(self, avoid: set[Replica]) -> dict[int, Replica]:
        """Stages that share a pod serve a request together, so that their chunks stay in its memory."""
        bound: dict[int, Replica] = {}
        for leg in self.legs:
            hosts = [replica.address.host for replica in bound.values()]
            bound[leg.stage_id] = self.replicas.pick(leg.stage_id, avoid, hosts)
        return bound

    async def _attempts(self) -> AsyncGenerator[tuple[int, Chunk], None]:
        """Until it has given output, a request that loses a stage or finds one busy tries other replicas."""
        spurned: set[Replica] = set()
        losses = 0
        for number in itertools.count(1):
            bound = self._bind(spurned)
            attempt, answered = _Attempt(self, messages.Ticket(self.id, number), bound), False
            try:
                with contextlib.closing(attempt):
                    attempt.announce()
                    async for item in attempt.inbox.chunks():
                        answered = True
                        yield item
            except RequestError as error:
                if error.status == 429 and attempt.culprit:
                    spurned.add(attempt.culprit)
                    hopeful = not spurned.issuperset(self.replicas.usable(attempt.culprit.stage_id))
                else:
                    # A stage that cannot reach the next one is not the one to avoid, so avoid them all.
                    spurned.update(bound.values())
                    losses += 1
                    hopeful = error.status == 503 and losses < _ATTEMPTS
                if answered or not hopeful:
                    raise
            else:
                self._reports = attempt.inbox.reports
                return


class _Attempt:
    def __init__(self, exchange: Exchange, ticket: messages.Ticket, bound: dict[int, Replica]) -> None:
        self._exchange, self._ticket, self._bound = exchange, ticket, bound
        self._links = {stage_id: replica.link for stage_id, replica in bound.items() if replica.link}
        self._undecided = set(bound)
        stages = exchange.replicas.graph.stages
        self._feeders = {each: [n for n in stages[each].input_sources if n in bound] for each in bound}
        self._gifts: dict[int, Sequence[Chunk]] = {}
        for leg in exchange.legs:
            entry = not self._feeders[leg.stage_id]
            if entry or leg.inputs:
                self._gifts[leg.stage_id] = [*(exchange.inputs if entry else ()), *leg.inputs]
                self._feeders[leg.stage_id].append(messages.GATEWAY)
        self.inbox = flow.Inbox(ticket, bound, IDLE_SECONDS)
        self.culprit: Replica | None = None
        """The replica that failed the request, if one said so."""

    def announce(self) -> None:
        for stage_id, params, emit, _ in self._exchange.legs:
            feeders = self._feeders[stage_id]
            targets = {n: self._bound[n].address for n, fed in self._feeders.items() if stage_id in fed}
            self._bound[stage_id].requests[self._ticket] = self
            self._links[stage_id].send(messages.Announce(self._ticket, params, feeders, targets, emit))

    def deliver(self, link: Link, frame: Frame) -> None:
        match frame.message:
            case messages.Accepted(sender=stage_id):
                self._undecided.discard(stage_id)
                if not self._undecided:
                    self._feed()
            case messages.Failed(_, message, status, param, code, retry_after):
                self.culprit = next(self._bound[n] for n, each in self._links.items() if each is link)
                self._fail(RequestError(message, status, param, code, retry_after))
            case _:
                self.inbox.deliver(link, frame)

    def lose(self, stage_id: int) -> None:
        if self.inbox.awaits(stage_id):
            name = self._exchange.replicas.graph.stages[stage_id].model_stage
            self._fail(UnavailableError(f"The stage {name} went away during the request."))

    def close(self) -> None:
        for replica in self._bound.values():
            if replica.requests.pop(self._ticket, None) and self.inbox.awaits(replica.stage_id):
                self._links[replica.stage_id].send(messages.Abort(self._ticket))

    def _feed(self) -> None:
        try:
            for stage_id, chunks in self._gifts.items():
                with flow.Outlet(self._links[stage_id], self._ticket, messages.GATEWAY) as outlet:
                    for chunk in chunks:
                        outlet.push(chunk)
                    outlet.end()
        except RequestError as error:
            self._fail(error)

    def _fail(self, error: RequestError) -> None:
        """Stop the other stages now: a slow client may take long to read as far as the error."""
        self.inbox.fail(error)
        self.close()
