"""What the plugin measures from a scheduler's calls, on virtual time."""

from types import SimpleNamespace

from omnistage_runtime.vllm_omni.plugin.scheduler_meter import SchedulerMeter


def request(status, **more):
    return SimpleNamespace(status=SimpleNamespace(name=status), **more)


def test_a_meter_follows_requests_through_steps_that_overlap():
    now, requests = 100, {"a": request("RUNNING", arrival_time=7), "dummy_req_id": request("RUNNING")}
    meter = SchedulerMeter(0, 4, requests, lambda: now)
    for each in requests:
        meter.add_request(each)
    meter.begin_step(1, ["a"])
    now += 1
    meter.begin_step(2, ["a"])
    meter.finish_step(1)
    now += 1
    stats, (began,) = meter.read()
    assert (stats.is_in_step, stats.steps, stats.utilization, stats.earliest_arrival) == (True, 1, 0.25, 7)
    assert (began.engine_request_id, began.ended_at) == ("a", None)

    requests["b"] = request("WAITING", arrival_time=9)
    meter.add_request("b")
    now += 2
    meter.finish_step(2)
    stats, _ = meter.read()
    assert (stats.is_in_step, stats.utilization, stats.waiting) == (False, 1, 1)

    requests.pop("a").status.name, requests.pop("b").status.name = "FINISHED_STOPPED", "FINISHED_ABORTED"
    now += 1
    stats, ended = meter.read()
    assert (stats.utilization, stats.earliest_arrival, stats.service_seconds) == (0, None, 4)
    assert [(each.outcome, each.ended_at, each.steps) for each in ended] == [
        ("finished", 104, 2),
        ("aborted", 105, 0),
    ]


def test_an_idle_session_is_not_waiting_for_its_upstream_stage():
    requests = {
        "session": request("WAITING_FOR_CHUNK", arrival_time=1, resumable=True),
        "speech": request("WAITING_FOR_CHUNK", arrival_time=2),
    }
    meter = SchedulerMeter(1, 4, requests)
    for each in requests:
        meter.add_request(each)
    stats, _ = meter.read()
    assert (
        stats.earliest_arrival,
        stats.earliest_arrival_without_input,
        stats.waiting,
        stats.utilization,
    ) == (1, 2, 0, 0)
