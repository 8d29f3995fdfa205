"""More load than the replicas can serve: it is rejected with a fixed count, and served with autoscaling."""

import statistics
import time
from concurrent import futures

import httpx
import pytest

from tests.doubles import upstream_api
from tests.support.e2e import pod_processes, traffic, workloads

pytestmark = [pytest.mark.nodes, pytest.mark.chaos]

SECONDS = 40
# What a player buffers before it starts. It stands for the jitter of a machine whose cores are all busy.
PLAYER_SECONDS = 0.2
QUICKLY = {"maxReplicas": 3, "queueWaitSeconds": 0.2, "scaleDownSeconds": 15}


@pytest.mark.parametrize(
    ("workload", "at_once", "rate"),
    [
        # One stream alone keeps Code2Wav's thread busy.
        pytest.param(workloads.piper, 1, workloads.PIPER_RATE, id="piper"),
        pytest.param(lambda: workloads.cells(max_num_seqs=4), 4, upstream_api.SAMPLE_RATE, id="cells"),
    ],
)
def test_ten_times_the_load(space, counts, workload, at_once, rate):
    with workloads.served(space, workload()) as (served,):
        seconds_each = min(each.ended - each.started for each in (served.expected, served.ask()))
        pods = [*served.pods(), *served.gateways()]
        answers, memory = flood(
            served, seconds_each / at_once / 10, lambda: sum(map(pod_processes.mebibytes, pods))
        )
    refused = [each for each in answers if each.status == 429 and each.retry_after]
    admitted = [each for each in answers if each.verdict(served.expected) == traffic.COMPLETE]
    gaps = [each.longest_gap(2 * rate) for each in admitted]
    waits = statistics.quantiles((each.ended - each.started for each in refused), n=100)
    counts.show("requests", len(answers))
    counts.require("admitted, and complete", len(admitted), least=len(answers) // 50)
    counts.require("refused with 429 and Retry-After", len(refused), least=len(answers) // 2)
    others = [each.error for each in answers if each not in refused and each not in admitted]
    counts.require("any other ending", len(others), most=0, detail=str(set(others)))
    counts.require("p99 of a refusal's time, over a lone answer's", waits[-1] / seconds_each, most=0.25)
    counts.require("admitted streams with a gap", sum(gap > PLAYER_SECONDS for gap in gaps), most=0)
    counts.show("latest sound, in seconds after it was due", max(gaps))
    early, late = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])
    counts.show("peak memory of the pods, in MiB", round(max(early, late)))
    counts.require("peak of the second half, over the first's", late / early, most=1.1)


def flood(served, interval, measure):
    """New requests come at a steady rate, whatever becomes of the others."""
    asked, readings, began = [], [], time.monotonic()
    with (
        traffic.connect(served.url, limits=httpx.Limits(max_connections=None)) as http,
        futures.ThreadPoolExecutor(256) as threads,
    ):
        for number in range(min(round(SECONDS / interval), traffic.MAX_REQUESTS)):
            time.sleep(max(0, began + number * interval - time.monotonic()))
            asked.append(threads.submit(traffic.ask, http, *served.request))
            if time.monotonic() - began > 2 * len(readings):
                readings.append(measure())
    return [each.result() for each in asked], readings


def slow_voice():
    """One voice can keep up with two streams. The stages before it can take any number."""
    stages = [{"name": stage, "autoscaling": QUICKLY} for stage in ("thinker", "relay", "voice")]
    return workloads.chain(voice={"concurrency": 1, "delay": 0.04}).with_spec(stages=stages)


def small_cells():
    return workloads.cells(max_num_seqs=3).with_spec(autoscaling=QUICKLY)


@pytest.mark.parametrize(
    ("workload", "slow"), [(slow_voice, "voice"), (small_cells, "cell")], ids=["chain", "cells"]
)
def test_a_load_step(space, counts, workload, slow):
    history = []

    def size():
        if (now := served.counts()) not in history[-1:]:
            history.append(now)
        return now[slow]

    with workloads.served(space, workload()) as (served,), traffic.streaming(served, 1) as light:
        with traffic.streaming(served, 7) as heavy:
            space.until(lambda: size() > 1)
            served.settle()
            began = time.monotonic()
            space.until(lambda: size() and time.monotonic() - began > 2 * QUICKLY["scaleDownSeconds"])
        space.until(lambda: size() == 1)
        served.settle()
        size()
    sizes = [each.pop(slow) for each in history]
    peak = sizes.index(max(sizes))
    counts.streams(heavy, "the step's ")
    counts.streams(light, "the steady client's ")
    counts.require("most replicas of the slow stage", max(sizes), least=2)
    if others := [count for each in history for count in each.values()]:
        counts.require("most of any other", max(others), most=1)
    counts.require("replicas of the slow stage afterwards", sizes[-1], most=1)
    orderly = sorted(sizes[:peak]) + sorted(sizes[peak:], reverse=True)
    counts.require("changes against the load's direction", int(sizes != orderly), most=0, detail=str(sizes))
