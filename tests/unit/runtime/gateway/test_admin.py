"""/health, /ready, /v1/models and /metrics."""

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
