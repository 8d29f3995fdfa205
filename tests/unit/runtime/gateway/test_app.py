"""The routes that every gateway has: `/health`, `/ready`, `/v1/models` and `/metrics`, with GET and HEAD."""

import aiohttp
import openai
import pytest

from tests.support.runtime.metrics_page import metric
from tests.support.runtime.payloads import user_messages
from tests.support.runtime.waits import until

pytestmark = pytest.mark.timeout(60)


async def status(pipeline):
    ready, health = await pipeline.http.get("/ready"), await pipeline.http.get("/health")
    return ready.status_code, health.status_code, health.json()


async def test_ready_stays_once_whole_and_health_follows_the_stages(start):
    pipeline = await start(("thinker", "voice"), without=["voice"])
    degraded = {"status": "degraded", "stages": {"thinker": 1, "voice": 0}}
    assert await status(pipeline) == (503, 503, degraded)
    voice = await pipeline.add("voice")
    assert await status(pipeline) == (200, 200, {"status": "ok", "stages": {"thinker": 1, "voice": 1}})
    await voice.kill()
    await until(lambda: not pipeline.replicas.usable(1))
    assert await status(pipeline) == (200, 503, degraded)


async def test_the_one_model_is_listed(pipeline):
    assert [model.id async for model in pipeline.client.models.list()] == ["doubles"]
    assert (await pipeline.client.models.retrieve("doubles")).id == "doubles"
    with pytest.raises(openai.NotFoundError, match="'some/other' is not served") as raised:
        await pipeline.client.models.retrieve("some/other")
    assert raised.value.code == "model_not_found"


async def test_metrics_count_what_happened(pipeline):
    before = (await pipeline.http.get("/metrics")).text
    create = pipeline.client.chat.completions.create
    await create(model="doubles", messages=user_messages("one two three"), modalities=["text", "audio"])
    with pytest.raises(openai.InternalServerError):
        await create(model="doubles", messages=user_messages("fail@thinker"))
    await pipeline.add("voice")
    async with await create(model="doubles", messages=user_messages("one pause@thinker"), stream=True):
        after = (await pipeline.http.get("/metrics")).text

    def rise(name, **labels):
        return metric(after, name, **labels) - metric(before, name, **labels)

    assert rise("omnistage_requests_total", route="chat", outcome="finished") == 1
    assert rise("omnistage_requests_total", route="chat", outcome="failed") == 1
    assert rise("omnistage_request_seconds_count", route="chat") == 2
    assert rise("omnistage_first_output_seconds_count", route="chat", modality="text") == 2
    assert rise("omnistage_first_output_seconds_count", route="chat", modality="audio") == 1
    assert rise("omnistage_stage_chunks_total", stage="voice") == 3
    assert metric(after, "omnistage_requests_active", route="chat") == 1
    assert metric(after, "omnistage_stage_replicas", stage="voice") == 2


async def test_probes_and_lookups_take_head(start_gateway, subtests):
    gateway = await start_gateway()
    paths = ["/health", "/ready", "/metrics", "/v1/models", "/v1/models/doubles"]
    urls = [gateway.url + path for path in paths] + [gateway.monitor + path for path in ("/load", "/metrics")]
    async with aiohttp.ClientSession() as session:
        for url in urls:
            with subtests.test(url):
                async with session.head(url) as head, session.get(url) as get:
                    assert (head.status, head.content_type) == (200, get.content_type)


async def test_head_tells_of_an_unready_gateway_and_has_no_body(start_gateway):
    gateway = await start_gateway(awake=False)
    async with gateway.connection() as (reader, writer):
        writer.write(b"HEAD /health HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        response = await reader.read()
    assert response.startswith(b"HTTP/1.1 503 ")
    assert response.endswith(b"\r\n\r\n")
