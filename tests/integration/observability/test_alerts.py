"""Each alert on a real Prometheus that is told of an hour, good or bad, with a sample each minute."""

import itertools
import time

import pytest

from tests.support.observability import chart, prometheus
from tests.support.runtime.waits import until

pytestmark = pytest.mark.control_plane

OURS = {"namespace": "team", "pipeline": "voice"}
HOUR = 60


def series(name, values, **labels):
    return {"__name__": f"omnistage_{name}"} | labels, values


def each_minute(name, count, **labels):
    return series(name, [count * minute for minute in range(HOUR)], **labels)


def answers(counts, cut=0):
    by_status = [each_minute("responses_total", n, status=str(key), **OURS) for key, n in counts.items()]
    return [*by_status, each_minute("responses_cut_total", cut, **OURS)]


def condition(kind, reason, values):
    return series("pipeline_condition", values, condition=kind, reason=reason, **OURS)


def streams(**counts):
    return [each_minute("audio_streams_total", n, playback=key, **OURS) for key, n in counts.items()]


def passes(**counts):
    return [each_minute("operator_reconciles_total", n, outcome=key) for key, n in counts.items()]


def leaders(*values):
    return [series("operator_leader", each, pod=str(n)) for n, each in enumerate(values)]


CRASH_LOOP = [condition("Ready", "Starting", [0, None] * 30), condition("Ready", "PodFailed", [None, 0] * 30)]
BURST = series("responses_total", [0] * 20 + [500] * 40, status="503", **OURS)

CASES = {
    "RequestsFailing": {
        "errors": (True, answers({200: 90, 503: 10})),
        "cut streams": (True, answers({200: 100, 500: 0}, cut=10)),
        "errors among many bad keys": (True, answers({200: 90, "5xx": 10, 401: 5000})),
        "clients' own doing": (False, answers({200: 99, 500: 1, 400: 50, 429: 50, 499: 50})),
        "idle": (False, answers({200: 0, 500: 0})),
        "one burst": (False, [*answers({200: 100}), BURST]),
    },
    "PipelineNotReady": {
        "crash loop": (True, CRASH_LOOP),
        "suspended": (False, [condition("Ready", "Suspended", [0] * HOUR)]),
        "slow start": (False, [condition("Ready", "Starting", [0] * 20 + [None])]),
        "serving": (False, [condition("Ready", "Serving", [1] * HOUR)]),
    },
    "PipelineDegraded": {
        "no room": (True, [condition("Degraded", "NoRoom", [1] * HOUR)]),
        "mended": (False, [condition("Degraded", "PodFailed", [1] * 5 + [None])]),
        "healthy": (False, [condition("Degraded", "Healthy", [0] * HOUR)]),
    },
    "Overloaded": {"many": (True, answers({200: 80, 429: 20})), "few": (False, answers({200: 99, 429: 1}))},
    "AudioGaps": {
        "many": (True, streams(smooth=9, gaps=1)),
        "few": (False, streams(smooth=99, gaps=1)),
        "idle": (False, streams(smooth=0, gaps=0)),
    },
    "OperatorDown": {
        "two followers": (True, leaders([0] * HOUR, [0] * HOUR)),
        "gone": (True, leaders([1] * 10 + [None])),
        "handover": (False, leaders([1] * 10 + [None], [0] * 12 + [1] * 48)),
    },
    "ReconcilesFailing": {
        "half": (True, passes(done=1, api_error=1)),
        "few": (False, passes(done=20, api_error=1, error=0)),
    },
}


def tell(server, seen, start):
    server.write(
        [(labels, dict(zip(itertools.count(start, 60), values, strict=False))) for labels, values in seen]
    )


def fires(server, rule, start):
    """Prometheus applies `for` only as time really passes, so that part is done here."""
    hour = server.get("query_range", query=rule["expr"], start=start, end=start + 60 * (HOUR - 1), step=60)
    wait = range(0, 60 * int(rule["for"].removesuffix("m")) + 1, 60)
    true_at = [{at for at, _ in each["values"]} for each in hour["result"]]
    return any(times.issuperset(at + later for later in wait) for times in true_at for at in times)


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    starts, wanted, found = itertools.count(int(time.time()) - 3 * 86400, 7200), {}, {}
    with prometheus.running(tmp_path, {"groups": []}) as server:
        for name, cases in CASES.items():
            for case, (wanted[name, case], seen) in cases.items():
                tell(server, seen, start := next(starts))
                found[name, case] = fires(server, chart.alerts()[f"Omnistage{name}"], start)
    assert found == wanted
    both_ways = set(itertools.product(chart.alerts(), (True, False)))
    assert {(f"Omnistage{name}", fired) for (name, _), fired in found.items()} == both_ways


async def test_each_alert_names_what_is_wrong_and_says_what_to_do(tmp_path):
    at_once = [rule | {"for": "0m"} for rule in chart.alerts().values()]
    seen = [
        *answers({200: 50, 429: 25, 503: 25}),
        *CRASH_LOOP,
        condition("Degraded", "PodFailed", [1] * HOUR),
        *streams(smooth=3, gaps=1),
        *passes(done=1, error=1),
    ]
    with prometheus.running(tmp_path, {"groups": [{"name": "all", "rules": at_once}]}) as server:
        tell(server, seen, int(time.time()) - 60 * (HOUR - 1))
        await until(lambda: len(server.get("alerts")["alerts"]) == len(at_once))
        alerts = {each["labels"]["alertname"]: each for each in server.get("alerts")["alerts"]}
    summary = alerts["OmnistageRequestsFailing"]["annotations"]["summary"]
    assert summary == "team/voice fails 25% of its requests."
    for name, alert in alerts.items():
        assert (alert["state"], alert["annotations"].keys()) == ("firing", {"summary", "description"})
        assert "<error" not in str(alert["annotations"])
        of_operator = name in ("OmnistageOperatorDown", "OmnistageReconcilesFailing")
        assert of_operator or "team/voice" in alert["annotations"]["summary"]
