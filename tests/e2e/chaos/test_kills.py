"""SIGKILL for native stage pods that are in mid-stream, and that have a second replica."""

import itertools

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.e2e import pod_processes, traffic, workloads

pytestmark = pytest.mark.nodes


@pytest.mark.parametrize(
    ("workload", "stages", "kills"),
    [
        pytest.param(workloads.chain, ["thinker", "relay", "voice"], 3, id="chain"),
        pytest.param(workloads.piper, ["code2wav", "acoustic"], 20, id="piper", marks=pytest.mark.chaos),
    ],
)
def test_kills(space, counts, workload, stages, kills):
    with workloads.served(space, workload(replicas=2)) as (served,), traffic.streaming(served, 2) as results:
        for stage in itertools.islice(itertools.cycle(stages), kills):
            pod_processes.kill(space, space.until(lambda stage=stage: at_work(served, stage)))
        served.settle()
        resumed = resumptions(served)
    counts.show("pods killed", kills)
    counts.streams(results)
    counts.require("streams resumed after their first output", resumed, least=kills // 2)
    counts.require("largest difference from an undisturbed sample", results.distance, most=traffic.TOLERANCE)


def at_work(served, stage):
    """A pod of the stage that has a request, once the gateway has two to choose from."""
    pods = [pod for pod in served.pods(stage) if workloads.is_ready(pod)]
    known = served.get_from_pod(served.gateways()[0], "/health", 8000).json()["stages"]
    if len(pods) < 2 or known[stage] < 2:
        return None
    port = 9100 + list(known).index(stage)
    return next((pod for pod in pods if served.get_from_pod(pod, "/load", port).json()["open"]), None)


def resumptions(served):
    families = text_string_to_metric_families(served.get_from_pod(served.gateways()[0], "/metrics").text)
    return sum(
        int(sample.value)
        for family in families
        for sample in family.samples
        if sample.name == "omnistage_resumptions_total" and sample.labels["outcome"] == "resumed"
    )
