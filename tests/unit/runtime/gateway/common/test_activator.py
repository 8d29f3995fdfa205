"""Scale from zero: requests that wait for a replica, and what the autoscaler is told about them."""

import asyncio
import json

import openai
import pytest

from omnistage_runtime.gateway.common import api_keys
from tests.support.runtime import either_gateway
from tests.support.runtime.waits import TIMEOUT_SECONDS, until, with_timeout

pytestmark = [pytest.mark.processes, pytest.mark.timeout(60)]

native_only = pytest.mark.parametrize("start_gateway", ["native"], indirect=True)
SPEECH = {"model": "doubles", "input": "hi", "voice": "alloy", "response_format": "pcm"}


async def sleeping(start_gateway, seconds=TIMEOUT_SECONDS, **options):
    gateway = await start_gateway(awake=False, **options)
    gateway.activator.wake_seconds = seconds
    assert (await gateway.http.get("/ready")).status == 503
    gateway.sleep()
    return gateway


async def wants(gateway, stage_ids):
    async def reached():
        return (await gateway.load()).wanted == stage_ids

    await until(reached)


async def test_a_request_is_held_until_the_pipeline_has_woken(start_gateway):
    gateway = await sleeping(start_gateway)
    asking = asyncio.create_task(gateway.client.chat.completions.create(**either_gateway.chat(stream=True)))
    await wants(gateway, [0])
    load = await gateway.load()
    assert (load.open, load.idle_seconds, load.wanted) == (1, 0, [0])
    await gateway.wake()
    (await gateway.begin())()
    assert "one" in "".join(
        [chunk.choices[0].delta.content or "" async for chunk in await with_timeout(asking)]
    )
    await gateway.has_open(0)
    gateway.sleep()
    assert (await gateway.load()).wanted == []


async def test_past_the_time_it_gets_a_503_and_the_stage_stays_wanted(start_gateway):
    gateway = await sleeping(start_gateway, 0.01)
    with pytest.raises(openai.InternalServerError) as raised:
        await gateway.client.chat.completions.create(**either_gateway.chat())
    assert (raised.value.status_code, raised.value.response.headers["Retry-After"]) == (503, "5")
    assert (await gateway.load()).wanted == [0]


async def test_a_sleeping_pipeline_is_ready_and_no_probe_or_stranger_stirs_it(start_gateway, tmp_path):
    (tmp_path / "keys").write_text("key")
    gateway = await sleeping(start_gateway, keys=api_keys.ApiKeys(tmp_path / "keys"))
    answers = {
        "/ready": 200,
        "/health": 200,
        "/metrics": 200,
        "/v1/models": 200,
        "/v1/models/doubles": 200,
        "/x": 404,
    }
    quiet = asyncio.get_running_loop().time()
    for path, status in answers.items():
        assert (await gateway.http.get(path, headers={"Authorization": "Bearer key"})).status == status
    assert (await gateway.http.post(either_gateway.CHAT, json=either_gateway.chat())).status == 401
    assert (await (await gateway.http.get("/health")).json())["status"] == "asleep"
    passed = asyncio.get_running_loop().time() - quiet
    load = await gateway.load()
    assert (load.wanted, load.idle_seconds >= passed) == ([], True)
    listing = await gateway.http.get("/v1/videos", headers={"Authorization": "Bearer key"})
    assert ((await listing.json())["data"], (await gateway.load()).wanted) == ([], [])


@pytest.mark.parametrize(
    ("start_gateway", "path", "body"),
    [
        ("cells", either_gateway.CHAT, either_gateway.chat()),
        ("native", either_gateway.CHAT, either_gateway.chat()),
        ("native", "/v1/audio/speech", SPEECH),
    ],
    indirect=["start_gateway"],
)
async def test_a_client_that_disconnects_frees_its_slot(start_gateway, path, body):
    gateway = await sleeping(start_gateway, 10 * TIMEOUT_SECONDS, stages=("thinker", "voice"))
    async with gateway.connection() as (_, writer):
        writer.write(either_gateway.request_head(len(data := json.dumps(body).encode()), path) + data)
        await gateway.has_open(1)
    await gateway.has_open(0)


@native_only
async def test_a_request_wants_all_of_its_stages_and_others_go_on(start_gateway):
    gateway = await sleeping(start_gateway, stages=("thinker", "voice"))
    create = gateway.client.chat.completions.create
    spoken = asyncio.create_task(create(**either_gateway.chat(modalities=["text", "audio"])))
    await wants(gateway, [0, 1])
    voices = asyncio.ensure_future(gateway.http.get("/v1/audio/voices"))
    await gateway.add("thinker")
    assert (await create(**either_gateway.chat())).choices[0].message.content == "one"
    assert ((await gateway.load()).wanted, spoken.done(), voices.done()) == ([1], False, False)
    await gateway.add("voice")
    assert (await with_timeout(spoken)).choices[0].message.audio.data
    assert (await with_timeout(voices)).status == 200


@native_only
async def test_a_request_whose_last_replica_is_taken_away_waits_for_the_next(start_gateway):
    gateway = await start_gateway()
    gateway.activator.wake_seconds = TIMEOUT_SECONDS
    asking = asyncio.create_task(
        gateway.client.chat.completions.create(**either_gateway.chat("pause@thinker"))
    )
    await until(lambda: gateway.engine("thinker").admitted)
    await gateway.stages["thinker"].pop().kill()
    await wants(gateway, [0])
    (await gateway.add("thinker")).engine.resume.set()
    assert (await with_timeout(asking)).choices[0].finish_reason == "stop"


@pytest.mark.parametrize("start_gateway", ["cells"], indirect=True)
async def test_a_request_that_finds_the_last_cell_gone_before_discovery_does_waits_too(start_gateway):
    gateway = await start_gateway()
    gateway.activator.wake_seconds = TIMEOUT_SECONDS
    gateway.cell.die()
    asking = asyncio.create_task(gateway.gateway.json("POST", "/v1/realtime/sessions", json={}))
    await until(lambda: gateway.gateway.pool.cells["a"].suspect_until)
    gateway.sleep()
    await wants(gateway, [0])
    await gateway.wake()
    assert (await with_timeout(asking))[0] == 200


async def test_with_no_waking_a_request_waits_only_for_a_connection_that_is_being_made(start):
    pipeline = await start(("thinker",))
    replicas, endpoints = pipeline.replicas, pipeline.endpoints()
    replicas.update([])
    with pytest.raises(openai.InternalServerError, match="has no ready replica"):
        await pipeline.client.chat.completions.create(**either_gateway.chat())
    assert replicas.wanted_stages() == []
    replicas.update(endpoints)
    assert not replicas.usable(0)
    await replicas.wait_for([0])
    assert replicas.usable(0)


async def test_a_new_replica_takes_its_turn_and_an_unresponsive_one_is_the_last_resort(start, monkeypatch):
    pipeline = await start(("thinker",))
    old, new = pipeline.stages["thinker"][0], await pipeline.add("thinker")

    async def shares():
        for replica in (old, new):
            replica.engine.admitted.clear()
        for _ in range(4):
            await pipeline.client.chat.completions.create(**either_gateway.chat())
        return [len(replica.engine.admitted) for replica in (old, new)]

    assert await shares() == [2, 2]
    unresponsive = pipeline.replicas.usable(0)[0].connection
    monkeypatch.setattr(
        type(unresponsive), "is_unresponsive", property(lambda connection: connection is unresponsive)
    )
    assert await shares() == [0, 4]
    pipeline.replicas.update([old.endpoint, new.endpoint._replace(ready=False)])
    assert await shares() == [4, 0]
