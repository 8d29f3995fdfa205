"""Which replicas must not be stopped, by what their pods report on `/load`."""

import asyncio

import pytest
from aiohttp import web

from omnistage_api import loader
from omnistage_operator import revisions
from omnistage_operator.controller import load_scraper, retained_work
from tests.support.autoscaling import pods
from tests.support.objects import GPU, cells, node, pipeline
from tests.support.operator.simulated_cluster import SETTINGS, settled

SILENT = None
OLD_IDLE = {"open": 0}
OLD_BUSY = {"open": 1}


def chat():
    return pipeline(count=1, on=["cuda"])


def video():
    manifest = chat()
    manifest["spec"]["topology"]["stages"][0] |= {"input_type": "prompt", "final_output_type": "video"}
    return manifest


def cell():
    return cells(placement={"accelerators": [{"platform": "cuda"}]})


async def find(simulation, *reports):
    """Give each replica its report, and return for each whether it must not be stopped."""
    observed = simulation.observed
    by_address = {f"127.0.0.{number}": report for number, report in enumerate(reports, 1)}

    async def respond(request):
        counters = pods.LoadCounters()()
        return web.json_response(counters | by_address[request.url.host])

    async with pods.serving(respond) as port, pods.serving(respond, "127.0.0.2", port):
        for replica, (address, report) in zip(observed.replicas, by_address.items(), strict=True):
            head = replica.pods[0].body
            head["status"] = head["status"] | ({"podIP": address} if report else {})
            for named_port in head["spec"]["containers"][0]["ports"]:
                named_port["containerPort"] = port
        observed = simulation.observed
        revision = revisions.target_revision(loader.parse(simulation.body), [], None, SETTINGS, observed)
        found = await retained_work.find(observed.replicas, revision, observed)
    return [replica.uid in found for replica in observed.replicas]


@pytest.mark.parametrize(
    ("manifest", "report", "must_stay"),
    [
        (video, {"open": 1, "retained": 1}, True),
        (video, {"open": 1, "retained": 0}, False),
        (video, SILENT, True),
        (video, OLD_BUSY, True),
        (video, OLD_IDLE, False),
        (chat, SILENT, False),
        (chat, OLD_BUSY, False),
        (cell, {"open": 1, "retained": 1}, True),
        (cell, {"open": 1, "retained": 0}, False),
        (cell, SILENT, False),
        (cell, OLD_BUSY, True),
        (cell, OLD_IDLE, False),
    ],
)
def test_a_replica_stays_if_it_reports_retained_work_or_may_hide_some(manifest, report, must_stay):
    simulation = settled(manifest(), node("a", {GPU: 2}))
    assert asyncio.run(find(simulation, report)) == [must_stay]


def test_each_replica_is_judged_by_its_own_report():
    simulation = settled(pipeline(on=["cuda"]), node("a", {GPU: 2}))
    assert asyncio.run(find(simulation, {"retained": 0}, {"retained": 2})) == [False, True]


def test_a_silent_replica_is_judged_by_the_stages_of_its_own_revision():
    simulation = settled(video(), node("a", {GPU: 1}))
    simulation.edit(topology=chat()["spec"]["topology"])
    assert asyncio.run(find(simulation, SILENT)) == [True]


async def test_no_connection_is_opened_for_no_replicas(monkeypatch):
    monkeypatch.delattr(load_scraper, "connect")
    assert await retained_work.find([], None, None) == set()
