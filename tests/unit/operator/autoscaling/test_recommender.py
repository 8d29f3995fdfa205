"""The autoscaler's recommendations over time, against simulated queues."""

import itertools
import math
import random

import pytest

from omnistage_api.contract.load import GatewayLoad
from omnistage_operator.autoscaling.load_metrics import LoadMetrics
from omnistage_operator.autoscaling.stabilization import StabilizationWindow
from tests.support.autoscaling.simulation import GATEWAY, Chain, Stage, policy


def test_a_load_step_scales_only_the_slow_stage_which_comes_back_down():
    first, slow, last = Stage(0.1), Stage(1), Stage(0.2)
    chain = Chain(first, slow, last).run(200, rate=0.5)
    assert slow.changes == []
    chain.run(400, rate=2.5)
    assert 3 <= slow.count <= 4
    assert "requests wait" in slow.changes[0][2]
    chain.run(105, rate=0.5)
    assert slow.count >= 3
    chain.run(300, rate=0.5)
    assert (slow.count, slow.changes[-1][2]) == (1, "that would have been enough for 120 s")
    assert first.changes == last.changes == []


def test_a_step_follows_the_need_and_is_bounded():
    slight, flooded = Stage(1, count=4), Stage(1, count=4, maxReplicas=12)
    Chain(slight).run(200, rate=4.2)
    Chain(flooded).run(200, rate=20)
    assert slight.counts[0] < flooded.counts[0]
    assert flooded.counts == [8, 12]
    assert flooded.warnings == {"it is a bottleneck, but that is its maxReplicas"}


def test_a_backlog_that_is_being_worked_off_adds_no_more():
    stage = Stage(1, start_seconds=60)
    Chain(stage).run(200, rate=2.5)
    assert stage.counts == [3]


def test_a_passing_burst_adds_nothing():
    stage = Stage(1)
    Chain(stage).run(60, rate=0.2).run(5, rate=1.6).run(200, rate=0.2)
    assert stage.changes == []


def test_no_further_step_is_taken_while_replicas_start():
    stage = Stage(1, start_seconds=600)
    Chain(stage).run(700, rate=5)
    (first, *_), (second, *_) = stage.changes
    assert second - first > 600


def test_no_replica_is_added_while_one_is_unplaced_and_that_one_is_removed_later():
    stage = Stage(1, capacity=1)
    chain = Chain(stage).run(600, rate=3)
    assert stage.counts == [3]
    chain.run(300, rate=0.2)
    assert stage.counts == [3, 1]


def test_a_replica_that_keeps_failing_does_not_keep_further_ones_from_being_added():
    stage = Stage(1, count=2)
    stage.replicas[1].ready_at = math.inf
    Chain(stage).run(300, rate=1.5, failing=1)
    assert len(stage.ready(300)) >= 2


def test_replicas_are_not_added_while_most_keep_failing():
    stage = Stage(1, count=3)
    stage.replicas[1].ready_at = stage.replicas[2].ready_at = math.inf
    Chain(stage).run(300, rate=1.5, failing=2)
    assert (stage.changes, stage.warnings) == (
        [],
        {"it is a bottleneck, but most of its replicas keep failing"},
    )


def test_a_load_that_returns_within_scale_down_seconds_keeps_its_replicas():
    stage = Stage(1)
    chain = Chain(stage, seed=0)
    for _ in range(12):
        chain.run(60, rate=2).run(60, rate=0.1)
    assert 1 <= len(stage.counts) <= 3
    assert stage.counts == sorted(stage.counts)


def test_a_load_that_returns_just_after_scale_down_seconds_lengthens_the_window():
    stage = Stage(1)
    chain = Chain(stage)
    for _ in range(12):
        chain.run(60, rate=1.5).run(180)
    assert len(stage.changes) <= 4
    chain.run(400)
    assert stage.changes[-1][1:] == (1, "that would have been enough for 240 s")


def test_late_audio_adds_a_replica_that_stays_until_the_load_falls():
    class Speaking(Stage):
        late = 0

        def samples(self, now):
            self.late += 50 * (self.count == 1 and now < 900)
            sound = {"chunks": 10 * now, "late_chunks": self.late}
            return {target: load.model_copy(update=sound) for target, load in super().samples(now).items()}

    stage = Speaking(0.1)
    chain = Chain(stage).run(900, rate=2)
    assert [change[1:] for change in stage.changes] == [(2, "100% of its audio is late for playback")]
    chain.run(140, rate=1)
    assert stage.counts == [2, 1]


def test_long_jobs_that_queue_on_a_replica_that_is_mostly_idle_do_not_flap():
    stage = Stage(20, queueWaitSeconds=2)
    Chain(stage, seed=1).run(7200, rate=0.02)
    assert 1 <= len(stage.changes) <= 10


def test_a_shortage_in_which_every_client_was_queued_does_not_hold_replicas_for_a_light_load():
    stuck = LoadMetrics(
        1, busy=1, in_flight=8, queued=7, admitted=0, rejected=0, chunks=0, late_chunks=0, seconds=10
    )
    light = stuck._replace(replicas=2, busy=0.4, in_flight=1, queued=0, admitted=0.3)
    window, rules = StabilizationWindow(1, 0), policy()
    window.record_saturation(1, [stuck], 0)
    window.record_load(rules, 2, [light], 200)
    assert window.stabilized_replicas(rules, 200) == 1


def test_one_long_job_at_a_time_needs_one_replica():
    stage = Stage(30, count=2)
    Chain(stage).run(600, rate=1 / 100)
    assert stage.counts == [1]


def test_a_wait_is_seen_though_it_is_longer_than_the_usual_interval():
    stage = Stage(20, queueWaitSeconds=15)
    Chain(stage).run(300, rate=0.09)
    assert stage.count > 1


@pytest.mark.parametrize("seed", range(6))
def test_random_steady_loads_are_served_with_few_changes(seed):
    chosen = random.Random(seed)
    seconds, work = chosen.uniform(1, 3), chosen.uniform(0.2, 3)
    stage = Stage(
        seconds, count=chosen.randint(1, 8), start_seconds=chosen.choice([5, 60]), queueWaitSeconds=2
    )
    chain = Chain(stage, seed=seed).run(1500, rate=work / seconds)
    assert work < stage.count <= 2 * work + 3
    assert len(stage.changes) <= 5
    for (before, more, _), (then, fewer, _) in itertools.pairwise(stage.changes):
        assert fewer > more or then - before >= 120
    chain.run(300)
    assert stage.count == 1


def _unreachable(stage, now):
    stage.replicas[0].load = lambda now: "does not respond"


def _frozen(stage, now):
    last = stage.replicas[0].load(now)
    stage.replicas[0].load = lambda now: last


def _restarting(stage, now):
    target = stage.replicas[0].target
    stage.replicas[0].target = target._replace(instance=(target.pod, now))


def _new_leader(stage, now):
    stage.recommender = None


@pytest.mark.parametrize(
    ("disturb", "warnings"),
    [
        (_unreachable, {"its load is unknown, as 0 does not respond"}),
        (_frozen, {"its load is unknown, as the load counters of 0 do not advance"}),
        (_restarting, set()),
        (_new_leader, set()),
    ],
)
def test_what_is_not_known_never_scales_down(disturb, warnings):
    stage = Stage(1, count=3)
    chain = Chain(stage)
    for _ in range(6):
        disturb(stage, chain.now)
        chain.run(100)
    assert (stage.changes, stage.warnings) == ([], warnings)


def test_a_pod_that_does_not_respond_does_not_prevent_scaling_up():
    stage = Stage(1, count=2)
    _unreachable(stage, 0)
    Chain(stage).run(60, rate=4)
    assert stage.count > 2


@pytest.mark.parametrize("rate", [0, 5])
def test_the_count_stays_through_a_rollout(rate):
    stage = Stage(1, count=2)
    chain = Chain(stage).run(300, rate, rolling=True)
    assert stage.changes == []
    chain.run(140, rate)
    assert stage.count != 2


@pytest.mark.parametrize(("count", "rate"), [(5, 0), (2, 4)])
def test_a_manual_count_is_kept_for_scale_down_seconds(count, rate):
    stage = Stage(1, count=3, minReplicas=0, idleSeconds=30)
    chain = Chain(stage).run(100, rate=2)
    stage.scale(count, chain.now)
    chain.run(120, rate)
    assert stage.changes == []
    chain.run(40, rate)
    assert stage.count == 0 if rate == 0 else stage.count > count


@pytest.mark.parametrize(("count", "bounded"), [(0, 2), (1, 2), (9, 4)])
def test_a_count_outside_the_bounds_is_brought_within_them(count, bounded):
    stage = Stage(1, count=count, minReplicas=2, maxReplicas=4)
    Chain(stage).run(5)
    assert stage.counts == [bounded]


def test_an_hpa_takes_over_except_for_scaling_from_zero():
    stage = Stage(1, count=6, minReplicas=0, maxReplicas=2, idleSeconds=30)
    chain = Chain(stage).run(100, rate=9, competing_hpa="theirs").run(300, competing_hpa="theirs")
    assert (stage.changes, stage.warnings) == ([], {"the HorizontalPodAutoscaler theirs is in charge of it"})
    stage.scale(0, chain.now)
    chain.request().run(5, competing_hpa="theirs")
    assert stage.counts == [1]


def test_an_idle_pipeline_sleeps_and_wakes_all_at_once():
    stages = [Stage(0.1, minReplicas=0, idleSeconds=60) for _ in range(2)]
    chain = Chain(*stages).run(300, rate=1 / 50)
    assert [stage.count for stage in stages] == [1, 1]
    chain.run(100).request().run(5)
    assert stages[0].counts == [0, 1]
    assert stages[0].changes == stages[1].changes


def test_a_client_that_gave_up_has_idle_seconds_from_when_every_stage_is_up():
    quick, slow = (
        Stage(1, count=0, start_seconds=seconds, minReplicas=0, idleSeconds=30) for seconds in (5, 200)
    )
    chain = Chain(quick, slow).run(10).request().run(225)
    assert quick.counts == slow.counts == [1]
    chain.run(300)
    assert quick.counts == slow.counts == [1, 0]


@pytest.mark.parametrize(
    "facts",
    [
        {"can_scale_to_zero": False},
        {"gateways": {}},
        {"gateways": {GATEWAY: "does not respond"}},
        {
            "gateways": {
                GATEWAY: GatewayLoad(open=0, idle_seconds=999),
                GATEWAY._replace(pod="other"): GatewayLoad(open=0, idle_seconds=3),
            }
        },
    ],
    ids=["a revision has yet to serve", "no gateway", "a silent gateway", "one gateway is in use"],
)
def test_it_stays_awake(facts):
    stage = Stage(1, minReplicas=0, idleSeconds=30)
    Chain(stage).run(200, **facts)
    assert stage.changes == []


def test_a_pod_that_keeps_a_video_stays_awake():
    stage = Stage(1, minReplicas=0, idleSeconds=30)
    stage.replicas[0].take(0, seconds=200)
    Chain(stage).run(250)
    assert [(when, count) for when, count, _ in stage.changes] == [(200, 0)]
