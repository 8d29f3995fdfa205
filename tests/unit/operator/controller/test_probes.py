"""What a replica of the operator serves on `/healthz` and `/metrics`."""

from types import SimpleNamespace

import httpx
from aiohttp.test_utils import unused_port

from omnistage_operator.controller import probes

READY = {"type": "Ready", "status": "True", "reason": "Serving"}


async def test_only_a_stuck_replica_is_unhealthy_and_only_a_leader_reports_conditions():
    work = SimpleNamespace(backlog=0, is_stuck=False, conditions=lambda: [("default", "demo", READY)])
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
