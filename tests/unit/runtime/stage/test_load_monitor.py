"""A stage's load, admission and stall detection, on virtual time and with fake requests."""

import pytest

from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.connectors.messages import AttemptId
from omnistage_runtime.engines.meters import Meter
from omnistage_runtime.errors import BusyError
from omnistage_runtime.stage import admission
from omnistage_runtime.stage.load_monitor import LoadMonitor, StalledError
from tests.doubles import engines
from tests.support.code2wav.harness import context


class FakeRequest:
    def __init__(self, state, request="a"):
        self.attempt_id, self.state, self.produced, self.status = AttemptId(request, 1), state, 0, None
        self.errors = []

    def fail(self, error):
        self.errors.append(error)


class Stage:
    uncollected_videos = 0

    def __init__(self, own_meter=False, **arguments):
        self.now, self.open = 0.0, []
        self.engine = engines.Relay(context(**arguments))
        if own_meter:
            self.engine.meter = Meter("code2wav", self.clock)
        self.monitor = LoadMonitor(self.engine, self, Timeouts(stallSeconds=10, queueSeconds=6), self.clock)

    def clock(self):
        return self.now

    def requests(self):
        return [request for request in self.open if request.status is None]

    def offer(self, count=1, state="working", **more):
        """Return the requests that were admitted."""
        for request in (requests := [FakeRequest(state, **more) for _ in range(count)]):
            self.open.append(request)
            try:
                self.monitor.admit(request)
            except BusyError as error:
                request.status, self.refusal = 429, error
        self.monitor.sample()
        return [request for request in requests if request.status is None]

    def spend(self, seconds, on_sample=lambda: None):
        for _ in range(round(seconds * 4)):
            self.now += 0.25
            on_sample()
            self.monitor.sample()
            self.monitor.check()

    def serve(self, requests, seconds):
        self.spend(seconds)
        for request in requests:
            request.status = 200
        self.monitor.sample()


@pytest.mark.parametrize(
    ("arguments", "states", "busy", "queue"),
    [
        ({"concurrency": 4}, ["working"], 1, 0),
        ({"concurrency": 2}, ["working"] * 5, 4, 12),
        ({"max_num_seqs": 2}, ["working"] * 3, 4, 4),
        ({"concurrency": 1}, ["announced", "starved", "starved", "blocked", "blocked"], 0, 0),
        ({}, ["working"] * 5, 4, 0),
    ],
    ids=["light", "bottleneck", "max_num_seqs", "waiting on others", "unknown concurrency"],
)
def test_load_tells_the_bottleneck_from_a_stage_that_waits(arguments, states, busy, queue):
    stage = Stage(**arguments)
    for state in states:
        stage.offer(state=state)
    stage.uncollected_videos = 1
    stage.spend(4)
    load = stage.monitor.load()
    assert (load.seconds, load.busy_seconds, load.queue_seconds) == (4, busy, queue)
    assert (load.admitted, load.refused, load.open) == (len(states), 0, len(states) + 1)
    assert load.retained == 1


@pytest.mark.parametrize(("concurrency", "room"), [(1, 4), (4, 16)])
def test_a_request_that_would_wait_too_long_is_rejected(concurrency, room):
    stage = Stage(concurrency=concurrency)
    stage.serve(stage.offer(concurrency), seconds=2)
    admitted = stage.offer(40)
    assert len(admitted) == room
    assert stage.refusal.retry_after == (2 if concurrency == 1 else 1)
    assert stage.monitor.load().refused == 40 - room
    stage.serve(admitted[:concurrency], seconds=2)
    assert len(stage.offer(40)) == concurrency


def test_a_cold_stage_is_bounded_and_learns_from_a_request_that_has_not_ended():
    assert len(Stage(concurrency=16).offer(200)) == 16 + admission.COLD_QUEUE_LENGTH
    stage = Stage(concurrency=1)
    assert len(stage.offer(2)) == 2
    stage.spend(4)
    assert stage.offer() == []


def test_requests_that_take_turns_step_by_step_share_the_cost():
    stage = Stage(concurrency=1)
    stage.serve(stage.offer(), seconds=1)
    for request in stage.offer(4):
        request.produced = 1
    stage.monitor.sample()
    stage.spend(4)
    assert len(stage.offer(10)) == 3


def test_streams_that_wait_for_their_receivers_keep_nobody_out():
    stage = Stage(concurrency=1)
    for request in stage.offer(7):
        request.state, request.produced = "blocked", 1
    assert len(stage.offer(10)) == 7


def test_video_jobs_queue_and_nothing_is_unbounded(monkeypatch):
    monkeypatch.setattr(admission, "MAX_OPEN", 50)
    assert len(Stage(concurrency=1).offer(60, request="video_1")) == 50
    assert len(Stage().offer(60)) == 50


def test_a_hang_is_found_though_clients_give_up_and_ask_again():
    stage = Stage()
    for _ in range(3):
        (request,) = stage.offer()
        stage.spend(3)
        request.status = 499
        stage.spend(20)
    stage.offer()
    with pytest.raises(StalledError, match="no progress for 10 s"):
        stage.spend(1)


@pytest.mark.parametrize("state", ["announced", "starved", "blocked"])
def test_waiting_for_others_is_no_hang(state):
    stage = Stage()
    stage.offer(state=state)
    stage.spend(30)
    assert stage.monitor.stalled_seconds == 0


@pytest.mark.parametrize("own_meter", [False, True])
def test_steps_are_progress_and_so_are_chunks_unless_the_engine_has_its_own_meter(own_meter):
    stage = Stage(own_meter)
    (request,) = stage.offer()
    stage.monitor.meter.set(1, 0)
    stage.spend(30, lambda: setattr(stage.engine, "steps", stage.now))
    stage.spend(8, lambda: setattr(request, "produced", stage.now))
    assert stage.monitor.stalled_seconds == (8 if own_meter else 0)


def test_a_request_that_is_stuck_while_others_advance_fails_alone():
    stage = Stage(concurrency=2)
    stuck, moving, queued = stage.offer(3)
    stage.spend(9, lambda: setattr(moving, "produced", stage.now))
    assert stuck.errors == []
    stage.spend(2, lambda: setattr(moving, "produced", stage.now))
    (error,) = stuck.errors
    assert error.status == 504
    assert "for 10 s. If one step can take that long, raise timeouts.stallSeconds" in error.message
    assert moving.errors == queued.errors == []


@pytest.mark.parametrize(("busy", "waiting", "statuses"), [(0, 0, [504]), (0, 1, []), (1, 0, [])])
def test_a_request_that_is_stuck_outside_an_idle_engine_fails(busy, waiting, statuses):
    stage = Stage(own_meter=True)
    (request,) = stage.offer()
    stage.engine.meter.set(busy, waiting)
    stage.spend(12, lambda: setattr(stage.engine, "steps", busy * (stage.now // 5)))
    assert [error.status for error in request.errors] == statuses


def test_a_request_may_be_silent_for_as_long_as_its_engine_steps():
    stage = Stage()
    silent, moving = stage.offer(2)

    def step():
        stage.engine.steps = moving.produced = stage.now

    stage.spend(400, step)
    assert silent.errors == []


def test_a_blocked_loop_is_not_held_against_the_engine():
    stage = Stage()
    stage.offer()
    stage.now += 30
    stage.spend(1)
    assert stage.monitor.stalled_seconds < 2
