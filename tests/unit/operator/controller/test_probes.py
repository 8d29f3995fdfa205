"""What a replica of the operator serves on `/healthz` and `/metrics`."""

from types import SimpleNamespace

import httpx
import pytest
from aiohttp.test_utils import unused_port

from omnistage_operator.capacity.cache import CapacityCache
from omnistage_operator.controller import metrics, probes
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, gpus, tenant
from tests.support.operator.queue_status import waiting


def controller(pipelines, *objects):
    cache = CapacityCache(Settings().table)
    for body in objects:
        cache.see(body)
    return SimpleNamespace(backlog=0, is_stuck=False, pipelines=lambda: pipelines, inventory=cache.inventory)


def test_the_gauges_count_the_devices_and_the_queue():
    cluster = (
        gpus("a", "H100", 8),
        gpus("b", "H100", 8),
        tenant("t", "a", {GPU: 3}),
        tenant("u", "b", {GPU: 2}),
    )
    work = controller([waiting("first", reserved={"a": 8}), waiting("second"), waiting("third")], *cluster)
    gauges = {
        (sample.name.removeprefix("omnistage_scheduler_"), *sample.labels.values()): sample.value
        for family in metrics.StateCollector(work, lambda: True).collect()
        for sample in family.samples
        if "scheduler" in sample.name and sample.value
    }
    h100 = "cuda", "H100, 80 GB"
    assert gauges == {
        ("devices", *h100, "used"): 5,
        ("devices", *h100, "reserved"): 5,
        ("devices", *h100, "free"): 6,
        ("fragmented_devices", *h100): 6,
        ("queue_length", "Reservation"): 1,
        ("queue_length", "Capacity"): 2,
        ("longest_wait_seconds",): pytest.approx(5 * 3600, rel=0.1),
    }


async def test_only_a_stuck_replica_is_unhealthy_and_only_a_leader_reports_conditions():
    work = controller([waiting("demo")])
    port, leads = unused_port(), True
    async with (
        probes.serving(port, work, lambda: leads),
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False) as http,
    ):
        assert 'pipeline="demo"' in (await http.get("/metrics")).text
        leads = False
        assert 'pipeline="demo"' not in (await http.get("/metrics")).text
        assert (await http.get("/healthz")).raise_for_status().json() == {"status": "following"}
        work.is_stuck = True
        assert (await http.get("/healthz")).status_code == 503
