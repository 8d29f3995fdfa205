"""The scheduler on virtual time, with Piper's sizes and a decoder that can just serve eleven listeners."""

import collections
import math
from dataclasses import dataclass

import numpy as np
import pytest

from omnistage_runtime.connectors import streams
from omnistage_runtime.engines.code2wav import fragments, scheduler
from omnistage_runtime.engines.code2wav.codec import Layout
from omnistage_runtime.engines.code2wav.streams import DecodeStream
from omnistage_runtime.engines.code2wav.windows import WindowConfig

RATE = 86
LAYOUT = Layout(
    sample_rate=RATE, frame_samples=1, frame_codes=1, context=(11, 11), first_chunk_frames=24, chunk_frames=96
)


@dataclass
class Listener:
    arrives: float
    seconds: float
    feed_speed: float = math.inf
    """How much faster than real time its frames come."""
    reads: bool = True
    stream: DecodeStream | None = None
    waited: float | None = None
    gaps: int = 0

    def feed(self, now):
        frames, stream = round(self.seconds * RATE), self.stream
        made = int(min(frames, (now - self.arrives + 1e-9) * self.feed_speed * RATE))
        if made > stream.received_frames:
            stream.input_ended = made == frames
            stream.add(
                fragments.Fragment(
                    fragments.blank(made - stream.received_frames, LAYOUT), stream.input_ended
                ),
                now,
            )
        while self.reads and stream.output:
            stream.take(now)


class Rig:
    def __init__(self, frame_cost=0.00085, **extra):
        self.windowing = WindowConfig.parse(LAYOUT, extra)
        self.scheduler = scheduler.DeadlineScheduler(LAYOUT, self.windowing)
        self.frame_cost, self.now, self.open = frame_cost, 0.0, {}
        self.run([Listener(0, 2)], learn=False)
        self.now = 0.0

    def run(self, listeners, patience=math.inf, until=math.inf, learn=True):
        """Returns those that were let in."""
        coming, admitted = collections.deque(listeners), []
        while (coming or any(each.reads for each in self.open.values())) and self.now < until:
            while coming and coming[0].arrives <= self.now:
                listener = coming.popleft()
                if not self.open or self.wait() <= patience:
                    listener.stream = DecodeStream(LAYOUT, self.windowing, self.now)
                    self.open[listener.stream] = listener
                    admitted.append(listener)
            self._step(learn)
        return admitted

    def wait(self, expected=0):
        return self.scheduler.predict_start_delay(self.open, [None] * (expected + 1), self.now)

    def _step(self, learn):
        for listener in self.open.values():
            listener.feed(self.now)
        if not (batch := self.scheduler.next_batch(self.open, self.now)):
            self.now += 0.01
            return
        seconds = self.frame_cost * sum(len(window.read) for window in batch.windows.values())
        self.now += seconds
        self.scheduler.record_pass(batch, seconds)
        for stream, window in batch.windows.items():
            listener = self.open[stream]
            if stream.underrun_at is None:
                listener.waited = self.now - listener.arrives
            else:
                listener.gaps += self.now > stream.underrun_at
            stream.deliver(window, np.zeros(len(window.read)), self.now)
            if stream.finished:
                del self.open[stream]
                if learn:
                    self.scheduler.record_end(stream)


def gaps(listeners):
    return sum(listener.gaps for listener in listeners)


def test_the_stream_nearest_to_a_gap_goes_first():
    rig = Rig()
    streams = [listener.stream for listener in rig.run([Listener(0, 20) for _ in range(3)], until=1)]
    for stream, slack in zip(streams, (3, 0.5, 2), strict=True):
        stream.output.clear()
        stream.underrun_at = rig.now + slack
    assert list(rig.scheduler.next_batch(streams, rig.now).windows) == [streams[1]]


def test_a_burst_plays_with_no_gap_where_taking_turns_has_some(monkeypatch):
    burst = Rig().run([Listener(0, 10) for _ in range(8)])
    assert gaps(burst) == 0
    assert max(listener.waited for listener in burst) < 2.5

    monkeypatch.setattr(
        scheduler.DeadlineScheduler,
        "order",
        lambda _, ready, *__: sorted(ready, key=lambda s: s.decoded_frames),
    )
    assert gaps(Rig().run([Listener(0, 10) for _ in range(8)])) >= 5


def test_a_new_stream_starts_at_once_when_the_others_have_time_to_spare():
    *_, late = Rig().run([*(Listener(0, 30) for _ in range(4)), Listener(2, 5)])
    assert late.waited < 0.15


@pytest.mark.parametrize("slower", [{"frame_cost": 0.003}, {"codec_chunk_frames": 860}])
def test_a_new_stream_that_needs_all_of_the_decoder_at_first_does_not_wait_for_one_far_ahead(slower):
    _, late = Rig(**slower).run([Listener(0, 1200), Listener(10, 5)], until=20)
    assert late.waited < 1


def test_a_new_stream_is_not_held_back_for_one_that_waits_for_its_input():
    *_, late = Rig().run([Listener(0, 2, feed_speed=0.3), Listener(0, 60), Listener(2.5, 5)], until=4)
    assert late.waited < 0.15


def test_a_new_stream_is_not_starved_by_one_that_can_never_catch_up():
    _, late = Rig(frame_cost=0.012).run([Listener(0, 60), Listener(1, 1)], until=40)
    assert scheduler.STARVED_SECONDS <= late.waited < scheduler.STARVED_SECONDS + 4


def test_a_stream_that_is_far_ahead_is_not_passed_over_until_its_upstream_stage_gives_up():
    rig = Rig(frame_cost=0.001, codec_chunk_frames=860)
    (ahead,) = rig.run([Listener(0, 1200)], until=60)
    decoded = ahead.stream.decoded_frames
    assert decoded > 600 * RATE
    later = rig.run([Listener(0, 1200) for _ in range(4)], until=rig.now + streams.STALL_SECONDS)
    assert ahead.stream.decoded_frames - decoded > 30 * RATE
    assert gaps([ahead, *later]) == 0


@pytest.mark.parametrize("speed", [1.1, 1.5, 3])
def test_chunks_grow_no_faster_than_their_frames_come(speed):
    assert gaps(Rig().run([Listener(0, 6, speed)])) == 0
    assert gaps(Rig(codec_chunk_ramp=[24]).run([Listener(0, 6, speed)])) > 0


def test_chunks_grow_no_faster_than_they_can_be_decoded():
    assert gaps(Rig(frame_cost=0.005).run([Listener(0, 10)])) == 0
    assert gaps(Rig(frame_cost=0.005, codec_chunk_ramp=[24, 48]).run([Listener(0, 10)])) > 0


def test_clients_that_do_not_read_cost_the_others_nothing():
    rig = Rig()
    rig.run([*(Listener(0, 60, reads=False) for _ in range(30)), Listener(10, 0.1)])
    assert all(len(stream.output) == 2 for stream in rig.open)
    assert rig.wait() == 0


def test_a_burst_that_can_be_served_is_let_in_whole():
    burst = Rig().run([Listener(0, 3) for _ in range(16)], patience=5)
    assert (len(burst), gaps(burst)) == (16, 0)


def test_windows_longer_than_any_request_cost_only_what_the_requests_do():
    rig = Rig(initial_codec_chunk_frames=10_000, codec_chunk_frames=10_000)
    assert len(rig.run([Listener(0, 3) for _ in range(12)], patience=5)) == 12


@pytest.mark.parametrize("seconds", [2, 20])
def test_under_twice_the_load_admission_keeps_streams_whole_and_the_decoder_busy(seconds):
    def arrivals():
        return [Listener(index * seconds / 22, seconds) for index in range(80)]

    rig = Rig()
    admitted = rig.run(arrivals(), patience=5)
    assert gaps(admitted) == 0
    assert len(admitted) < 80
    assert len(admitted) * seconds / rig.now > 8
    assert max(listener.waited for listener in admitted) < 10


def test_without_admission_a_lasting_overload_makes_gaps():
    assert gaps(Rig().run([Listener(index / 2, 20) for index in range(50)])) > 0


def test_streams_that_are_far_ahead_leave_capacity():
    rig = Rig()
    rig.run([Listener(0, 30) for _ in range(8)], until=4)
    pressed = rig.wait(expected=4)
    for stream in rig.open:
        stream.underrun_at += 20
    assert rig.wait(expected=4) < 1 < pressed


def test_a_decoder_that_slows_by_a_quarter_still_keeps_its_promises():
    rig = Rig()
    admitted = rig.run([Listener(0, 10) for _ in range(40)], patience=5, until=1.5)
    rig.frame_cost *= 1.25
    rig.run([])
    assert gaps(admitted) == 0
