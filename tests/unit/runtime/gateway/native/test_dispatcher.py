"""Requests that end early: clients that disconnect, and stages that fail, crash or drain."""

import asyncio
import contextlib

import httpx
import numpy as np
import openai
import pytest

from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime import chunks, input_stages
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.gateway.native import dispatcher
from tests.support.runtime.fake_pipelines import STAGES
from tests.support.runtime.payloads import audio_part, silence, user_messages
from tests.support.runtime.waits import cancel, until

pytestmark = pytest.mark.timeout(60)

ALOUD = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}


def chat(pipeline, content, **options):
    create = pipeline.client.chat.completions.create
    return asyncio.create_task(create(model="doubles", messages=user_messages(content), **options))


def speech(pipeline, text):
    create = pipeline.client.audio.speech.with_streaming_response.create
    return create(model="doubles", voice="alloy", input=text, response_format="pcm")


async def text_of(chunks):
    return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


async def assert_stopped(pipeline, stages):
    await until(lambda: not pipeline.active())
    assert pipeline.ended("aborted") == dict.fromkeys(stages, 1)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_disconnecting_before_any_output_stops_every_stage(start, stream):
    pipeline = await start(ear={"delay": 3600})
    asking = chat(pipeline, [audio_part(silence(0.1))], stream=stream, **ALOUD)
    await until(lambda: pipeline.active() == set(STAGES))
    await cancel(asking)
    await assert_stopped(pipeline, STAGES)


async def test_disconnecting_in_mid_response_stops_every_stage(pipeline):
    async with await chat(pipeline, "one two pause@thinker", stream=True, **ALOUD) as chunks:
        await anext(chunk async for chunk in chunks if chunk.choices[0].delta.audio.data)
    await assert_stopped(pipeline, ["thinker", "relay", "voice"])


async def test_disconnecting_in_mid_speech_stops_every_stage(pipeline):
    async with speech(pipeline, "one two pause@relay"):
        assert pipeline.active() == {"relay", "voice"}
    await assert_stopped(pipeline, ["relay", "voice"])


async def test_disconnecting_from_a_transcription_stops_its_stage(pipeline):
    create = pipeline.client.audio.transcriptions.create
    asking = asyncio.create_task(create(model="doubles", file=("a.wav", silence(0.1)), prompt="pause@ear"))
    await until(pipeline.active)
    await cancel(asking)
    await assert_stopped(pipeline, ["ear"])


async def test_a_gateway_that_loses_its_connections_leaves_no_work_behind(pipeline):
    chunks = await chat(pipeline, "one pause@thinker", stream=True, **ALOUD)
    pipeline.replicas.update([])
    with pytest.raises(openai.APIError, match="disconnected during the request"):
        await text_of(chunks)
    await until(lambda: not pipeline.active())
    # A stage may be told that its feeder is lost before it finds that the gateway is.
    assert pipeline.ended("aborted") | pipeline.ended("failed") == {"thinker": 1, "relay": 1, "voice": 1}


async def test_a_failure_is_a_500_that_stops_the_other_stages_and_spares_the_next_request(pipeline):
    with pytest.raises(
        openai.InternalServerError, match="The stage relay failed with RuntimeError"
    ) as raised:
        await chat(pipeline, "one fail@relay pause@thinker", **ALOUD)
    assert (raised.value.status_code, raised.value.code) == (500, "stage_failed")
    await assert_stopped(pipeline, ["thinker", "voice"])
    assert pipeline.ended("failed") == {"relay": 1}
    assert (await chat(pipeline, "next", **ALOUD)).choices[0].message.audio.transcript == "next"


@pytest.mark.parametrize("ending", ["fails", "dies"])
async def test_the_other_stages_stop_even_while_the_client_is_not_reading(pipeline, ending):
    legs = dispatcher.stage_calls(range(2, 4), {})
    passage = dispatcher.RequestDispatcher(
        pipeline.replicas, "speech", legs, [Chunk("one pause@voice fail@voice pause@relay")]
    )
    async with contextlib.aclosing(passage.outputs()) as outputs:
        await anext(outputs)
        if ending == "fails":
            pipeline.engine("voice").resume.set()
        else:
            await pipeline.stages["voice"][0].kill()
        await until(lambda: not pipeline.active())
        assert pipeline.ended("aborted")["relay"] == 1


async def test_a_failure_in_mid_stream_is_an_error_event(pipeline):
    chunks = await chat(pipeline, "one pause@thinker fail@thinker", stream=True)
    pipeline.engine("thinker").resume.set()
    with pytest.raises(openai.APIError, match="The stage thinker failed"):
        await text_of(chunks)


async def test_a_failure_in_mid_speech_breaks_the_transfer(pipeline):
    async with speech(pipeline, "one pause@voice fail@voice") as reply:
        pipeline.engine("voice").resume.set()
        with pytest.raises(Exception, match="without sending complete message body"):
            await reply.read()


@pytest.mark.parametrize("name", ["thinker", "relay", "voice"])
async def test_a_stage_that_dies_in_mid_stream_ends_the_request_everywhere(pipeline, name):
    chunks = await chat(pipeline, "one pause@thinker", stream=True, **ALOUD)
    await pipeline.stages[name][0].kill()
    with pytest.raises(openai.APIError) as raised:
        await text_of(chunks)
    assert raised.value.code == "stage_unavailable"
    await until(lambda: not pipeline.active())


async def test_a_missing_stage_takes_down_only_its_own_routes_until_it_is_replaced(pipeline):
    await chat(pipeline, "link the stages", **ALOUD)
    await pipeline.stages["voice"][0].kill()
    with pytest.raises(openai.InternalServerError, match="The stage voice has no ready replica") as raised:
        await chat(pipeline, "aloud", **ALOUD)
    assert (raised.value.status_code, raised.value.response.headers["retry-after"]) == (503, "5")
    assert (await chat(pipeline, "written")).choices[0].message.content == "written"
    await pipeline.add("voice")
    assert (await chat(pipeline, "aloud", **ALOUD)).choices[0].message.audio.transcript == "aloud"


async def test_a_request_with_no_output_yet_moves_to_another_replica(pipeline):
    asking = chat(pipeline, "pause@thinker moved", **ALOUD)
    await until(lambda: len(pipeline.active()) == 3)
    (await pipeline.add("thinker")).engine.resume.set()
    await pipeline.stages["thinker"][0].kill()
    assert (await asking).choices[0].message.audio.transcript == "pause@thinker moved"
    assert pipeline.ended("finished") == {"thinker": 1, "relay": 1, "voice": 1}


async def test_a_request_goes_to_the_least_busy_replica(pipeline):
    await pipeline.add("thinker")
    async with await chat(pipeline, "one pause@thinker", stream=True):
        await chat(pipeline, "two")
        await chat(pipeline, "three")
    assert [len(replica.engine.admitted) for replica in pipeline.stages["thinker"]] == [1, 2]


async def test_a_draining_stage_finishes_what_it_has_and_gets_nothing_new(pipeline):
    chunks = await chat(pipeline, "one pause@thinker two", stream=True)
    old, new = pipeline.stages["thinker"][0], await pipeline.add("thinker")
    draining = asyncio.create_task(old.server.drain(Timeouts(drainSeconds=3600)))
    await until(lambda: len(pipeline.replicas.usable(1)) == 1)
    async with await chat(pipeline, "busy pause@thinker", stream=True):
        await chat(pipeline, "next")
    assert (len(old.engine.admitted), len(new.engine.admitted), draining.done()) == (1, 2, False)
    old.engine.resume.set()
    await draining
    await old.kill()
    assert await text_of(chunks) == "one pause@thinker two"


async def test_a_drain_does_not_wait_for_ever(pipeline):
    async with await chat(pipeline, "one pause@thinker", stream=True):
        await pipeline.stages["thinker"][0].server.drain(Timeouts(drainSeconds=0))
        assert pipeline.active() == {"thinker"}


async def test_a_replica_that_turns_unready_keeps_its_requests(pipeline):
    chunks = await chat(pipeline, "one pause@thinker two", stream=True)
    pipeline.replicas.update(endpoint._replace(ready=False) for endpoint in pipeline.endpoints())
    with pytest.raises(openai.InternalServerError, match="no ready replica"):
        await chat(pipeline, "new")
    pipeline.engine("thinker").resume.set()
    assert await text_of(chunks) == "one pause@thinker two"


async def test_a_stopping_gateway_finishes_open_requests_and_takes_no_more(pipeline):
    chunks = await chat(pipeline, "one pause@thinker two", stream=True)
    pipeline.gateway.cancel()

    async def refused():
        try:
            await pipeline.client.models.list()
        except openai.APIConnectionError:
            return True

    await until(refused)
    pipeline.engine("thinker").resume.set()
    assert await text_of(chunks) == "one pause@thinker two"


async def test_a_request_tries_every_replica_of_a_busy_stage_before_it_gets_a_429(start):
    def refuse(params):
        raise BusyError("It is full.", retry_after=2.5)

    pipeline = await start(("relay", "voice"))
    voices = [*pipeline.stages["voice"], await pipeline.add("voice"), await pipeline.add("voice")]
    voices[0].engine.admit = voices[1].engine.admit = refuse
    body = {"model": "doubles", "input": "word", "response_format": "pcm"}
    assert (await pipeline.http.post("/v1/audio/speech", json=body)).status_code == 200
    voices[2].engine.admit = refuse
    refusal = await pipeline.http.post("/v1/audio/speech", json=body)
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "3")
    assert refusal.json()["error"]["code"] == "overloaded"
    assert pipeline.ended("failed") == {"voice": 5}


async def test_stages_that_share_a_pod_serve_a_request_together(start):
    pipeline = await start(("relay", "voice"), without=("relay",))
    await pipeline.add("relay", "127.0.0.2")
    beside = await pipeline.add("voice", "127.0.0.2")
    await pipeline.client.audio.speech.create(model="doubles", input="word", voice="alloy")
    assert (len(beside.engine.admitted), len(pipeline.engine("voice").admitted)) == (1, 0)


@pytest.mark.parametrize("released", [True, False])
@pytest.mark.parametrize("ending", ["dies", "fails"])
async def test_a_stage_that_has_released_its_feeder_finishes_without_it(start, released, ending):
    async def generate(params, inputs):
        await anext(inputs)
        if released:
            input_stages.release()
        yield chunks.audio(np.zeros(2400), 24_000)
        with contextlib.suppress(RequestError):
            await anext(inputs)
        yield chunks.audio(np.zeros(2400), 24_000)

    pipeline = await start(("relay", "voice"))
    pipeline.engine("voice").generate = generate
    stalled = pipeline.engine("relay").reach

    async def reach(word):
        await stalled(word)
        if word == "pause@relay":
            raise RuntimeError("too late")

    pipeline.engine("relay").reach = reach
    body = {"model": "doubles", "input": "one pause@relay", "response_format": "pcm"}
    async with pipeline.http.stream("POST", "/v1/audio/speech", json=body) as reply:
        if ending == "dies":
            await pipeline.stages["relay"][0].kill()
        else:
            pipeline.engine("relay").resume.set()
        with contextlib.nullcontext() if released else pytest.raises(httpx.RemoteProtocolError):
            assert len(await reply.aread()) == 2 * 4800
