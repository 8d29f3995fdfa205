"""Requests that resume or start over after they lose a replica, with doubles as engines."""

import asyncio
import collections
import gc
import itertools
import logging
import random

import openai
import pytest

from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.errors import BusyError
from omnistage_runtime.gateway.native import dispatcher
from omnistage_runtime.stage import requests
from omnistage_runtime.stage_client import journal, ordering
from tests.doubles import engines, pictures
from tests.support.runtime import fake_pipelines, faults
from tests.support.runtime.faults import counting_resumptions, killing, spoken_response
from tests.support.runtime.payloads import audio_part, silence, user_messages
from tests.support.runtime.waits import until

pytestmark = [pytest.mark.timeout(120), pytest.mark.processes]

SPEAKING = ("thinker", "relay", "voice")
WORDS = "one two three four five"
LONG = " ".join(f"word{number}" for number in range(150))


class NotResumable(engines.Relay):
    """Written with no thought of resuming. No two of its runs are alike."""

    runs = itertools.count()

    async def generate(self, params, inputs):
        run = next(self.runs)
        async for chunk in inputs:
            await self.reach(chunk.text)
            yield Chunk(f"{chunk.text}-{run} ")


class FalselyRepeatable(NotResumable):
    def resumption(self, params):
        return resuming.Way.REPEAT


class Repeatable(FalselyRepeatable):
    runs = itertools.repeat(0)


def with_relay(engine):
    written = fake_pipelines.manifest(SPEAKING)
    written["spec"]["topology"]["stages"][1]["engine"] = f"{__name__}.{engine.__name__}"
    return written


def words_reached(engine):
    reached, reach = [], engine.reach

    async def noting(word):
        reached.append(word)
        await reach(word)

    engine.reach = noting
    return reached


async def paused(pipeline, content, sounds):
    """A spoken answer that has come as far as its cue."""
    asking = asyncio.create_task(spoken_response(pipeline, content))
    await until(
        lambda: any(
            job.produced >= sounds
            for replica in pipeline.stages["voice"]
            for job in replica.server.requests()
        )
    )
    return asking


@pytest.mark.parametrize("name", SPEAKING)
async def test_a_kill_at_any_chunk_changes_nothing_for_the_client(start, name):
    pipeline = await start(SPEAKING)
    expected = await spoken_response(pipeline, WORDS)
    for point in range(6 if name == "thinker" else 5):
        with counting_resumptions() as outcomes:
            async with killing(pipeline, name, [point]):
                assert await spoken_response(pipeline, WORDS) == expected
        assert outcomes == {"restarted" if (name, point) == ("thinker", 0) else "resumed": 1}


async def test_a_transcriber_may_die_between_two_clips(pipeline):
    content = [audio_part(silence(0.1)), audio_part(silence(0.2))]
    expected = await spoken_response(pipeline, content)
    async with killing(pipeline, "ear", [1]):
        assert await spoken_response(pipeline, content) == expected


async def test_twenty_kills_make_no_stage_do_its_work_twice(start):
    pipeline = await start(SPEAKING)
    expected = await spoken_response(pipeline, LONG)
    thought, said = (words_reached(pipeline.engine(name)) for name in ("thinker", "voice"))
    with counting_resumptions() as outcomes:
        async with killing(pipeline, "voice", range(5, 145, 7)):
            assert await spoken_response(pipeline, LONG) == expected
    assert outcomes == {"resumed": 20}
    # Each kill costs the chunk that was in hand.
    assert len(said) == 150 + 20
    assert len(thought) <= 150 + 20


@pytest.mark.parametrize("seed", range(4))
async def test_any_stages_may_die_together_again_and_again_and_leave_nothing(start, seed):
    def states():
        gc.collect()
        kinds = (
            requests.StageRequest,
            streams.StreamReceiver,
            ordering.OrderedReceiver,
            streams.StreamSender,
            journal.Journal,
        )
        return sum(type(item) in kinds for item in gc.get_objects())

    def tasks():
        return collections.Counter(task.get_coro().__qualname__ for task in asyncio.all_tasks())

    chance, before = random.Random(seed), states()
    pipeline = await start(SPEAKING, thinker={"delay": 0.001})
    expected = await spoken_response(pipeline, LONG)
    await faults.idle(pipeline)
    at_rest = tasks()

    async def strike():
        victims = {"voice", *chance.sample(SPEAKING, chance.randint(0, 3))}
        await asyncio.gather(*map(pipeline.add_sharing_engine, victims))
        await pipeline.kill(*victims)

    async with killing(pipeline, "voice", sorted(chance.sample(range(3, 150, 3), 6)), strike):
        assert await spoken_response(pipeline, LONG) == expected
    await faults.idle(pipeline)
    assert not any(replica.requests for stage in range(3) for replica in pipeline.replicas.usable(stage))
    await until(lambda: states() <= before)
    for replicas in pipeline.stages.values():
        while replicas[1:]:
            await replicas.pop(0).kill()
    pipeline.replicas.update(pipeline.endpoints())
    await until(lambda: tasks() <= at_rest)


@pytest.mark.parametrize("broken", ["between stages", "to the gateway"])
async def test_a_broken_connection_is_reopened_with_no_other_replica(start, broken):
    pipeline = await start(SPEAKING)
    asking = await paused(pipeline, "one pause@thinker two", 1)
    (job,) = pipeline.stages["voice"][0].server.requests()
    for connection in [*pipeline.stages["voice"][0].server._connections]:
        if (connection is job.gateway) == (broken == "to the gateway"):
            connection.close(linger=False)
    await until(lambda: len(pipeline.engine("thinker").admitted) == 2)
    pipeline.engine("thinker").resume.set()
    assert await asking == await spoken_response(pipeline, "one pause@thinker two")


async def test_no_audio_is_passed_on_before_the_gateway_has_its_words(serve):
    """The thinker's last words reach only the voice, and its successor will choose others."""
    pipeline = await serve(faults.random_echo_manifest())
    asking = await paused(pipeline, "one pause@thinker two three pause@voice", 1)
    (attempt,) = pipeline.replicas.usable(0)[0].requests.values()
    deliver, sounds = attempt.deliver, []

    def half_deaf(connection, frame):
        if "audio" in frame.tensors:
            sounds.append(frame.message.number)
            deliver(connection, frame)

    attempt.deliver = half_deaf
    pipeline.engine("thinker").resume.set()
    await until(lambda: 3 in sounds)
    pipeline.replicas.usable(0)[0].connection.close(linger=False)
    pipeline.engine("voice").resume.set()
    text, sound, *_ = await asking
    assert (len(text.split()), sound) == (5, await faults.speech_bytes(pipeline, text))


async def test_a_connection_that_dies_with_a_whole_stream_in_it_is_noticed(start):
    pipeline = await start(SPEAKING)
    expected, server = await spoken_response(pipeline, WORDS), pipeline.stages["voice"][0].server
    dispatch = server._dispatch

    def swallow(connection, frame):
        if not isinstance(frame.message, messages.Data | messages.End):
            dispatch(connection, frame)
        elif isinstance(frame.message, messages.End):
            server._dispatch = dispatch
            connection.close(linger=False)

    server._dispatch = swallow
    assert await spoken_response(pipeline, WORDS) == expected


async def test_a_stream_outlives_grace_periods_even_with_no_headway_between_them(start):
    pipeline = await start(SPEAKING)
    asking = await paused(pipeline, "one pause@thinker two", 1)
    for attempts in (2, 3, 4):
        old = pipeline.stages["voice"][0]
        await pipeline.add_sharing_engine("voice")
        await old.server.drain(Timeouts(drainSeconds=0))
        await pipeline.kill("voice")
        await until(lambda attempts=attempts: len(pipeline.engine("voice").admitted) == attempts)
    pipeline.engine("thinker").resume.set()
    assert await asking == await spoken_response(pipeline, "one pause@thinker two")


@pytest.mark.parametrize("name", SPEAKING)
async def test_a_request_that_kills_its_stage_gets_only_two_replicas(start, name):
    """The voice is far behind, so the client goes on hearing more while an earlier stage is stuck."""
    pipeline = await start(SPEAKING, voice={"delay": 0.02})
    for _ in range(3):
        await pipeline.add_sharing_engine(name)
    reach, kills = pipeline.engine(name).reach, []

    async def poisoned(word):
        if word == "five":
            kills.append(asyncio.create_task(pipeline.kill(name)))
            await asyncio.Future()
        await reach(word)

    pipeline.engine(name).reach = poisoned
    with (
        counting_resumptions() as outcomes,
        pytest.raises(openai.APIError, match=f"{name} was lost twice") as raised,
    ):
        await spoken_response(pipeline, WORDS)
    await asyncio.gather(*kills)
    assert (raised.value.code, len(kills), outcomes["failed"]) == ("stage_unavailable", 2, 1)


async def test_only_the_lost_replica_is_avoided(start):
    pipeline = await start(SPEAKING)
    asking = await paused(pipeline, "one pause@thinker two", 1)
    far, _ = await pipeline.add("relay", "127.0.0.3"), await pipeline.add_sharing_engine("voice")
    await pipeline.kill("voice")
    await until(lambda: len(pipeline.engine("thinker").admitted) == 2)
    pipeline.engine("thinker").resume.set()
    await asking
    assert far.engine.admitted == []


async def test_a_resuming_stream_is_not_rejected_as_busy(start, caplog):
    def refuse(_):
        raise BusyError("It is full.", retry_after=1)

    caplog.set_level(logging.INFO, "omnistage_runtime.stage_client.interruptions")
    pipeline = await start(SPEAKING)
    asking = await paused(pipeline, "one pause@thinker two", 1)
    spare = await pipeline.add("voice")
    spare.engine.admit = spare.server.admit = refuse
    await pipeline.kill("voice")
    pipeline.engine("thinker").resume.set()
    assert (await asking)[0] == "one pause@thinker two"
    assert sum("Lost the stage voice; resumed after" in line for line in caplog.messages) == 1
    with pytest.raises(openai.RateLimitError):
        await spoken_response(pipeline, "new")


async def test_an_engine_that_dies_under_a_live_stage_is_a_loss_too(start):
    pipeline, text = await start(SPEAKING), "one pause@thinker break@voice fail@voice"
    asking = await paused(pipeline, text, 1)
    (await pipeline.add("voice")).engine.reach = lambda _: asyncio.sleep(0)
    pipeline.engine("thinker").resume.set()
    assert (await asking)[0] == text


@pytest.mark.parametrize("name", ["relay", "voice"])
async def test_an_engine_that_repeats_itself_needs_no_more_than_to_say_so(serve, name):
    pipeline = await serve(with_relay(Repeatable))
    expected = await spoken_response(pipeline, WORDS)
    async with killing(pipeline, name, [3]):
        assert await spoken_response(pipeline, WORDS) == expected


@pytest.mark.parametrize(
    ("engine", "why"),
    [
        (NotResumable, "relay has an engine that overrides generate"),
        (FalselyRepeatable, "differs from the first"),
    ],
)
async def test_a_stream_that_cannot_go_on_says_why(serve, engine, why):
    pipeline = await serve(with_relay(engine))
    with counting_resumptions() as outcomes:
        async with killing(pipeline, "voice", [3]):
            with pytest.raises(openai.APIError, match=f"cannot be resumed: .*{why}"):
                await spoken_response(pipeline, WORDS)
    assert outcomes == {"failed": 1}


async def test_a_processor_must_be_marked_as_repeatable(serve):
    written = fake_pipelines.manifest(SPEAKING)
    written["spec"]["topology"]["stages"][0]["async_chunk_process_next_stage_input_func"] = (
        "tests.doubles.processors.shout"
    )
    pipeline = await serve(written)
    async with killing(pipeline, "voice", [2]):
        with pytest.raises(openai.APIError, match="shout, which is not marked as repeatable"):
            await spoken_response(pipeline, WORDS)


async def test_with_no_replica_left_the_error_says_so(start):
    pipeline = await start(SPEAKING)
    asking = await paused(pipeline, "one pause@thinker", 1)
    await pipeline.kill("voice")
    with pytest.raises(openai.APIError, match="cannot be resumed: the stage voice has no ready replica"):
        await asking


async def test_the_journal_is_bounded(start, monkeypatch):
    monkeypatch.setattr(journal, "MAX_BYTES", 20)
    pipeline = await start(SPEAKING)
    assert (await spoken_response(pipeline, WORDS))[0] == WORDS
    async with killing(pipeline, "thinker", [4]):
        with pytest.raises(openai.APIError, match="thinker has given tensors, or more than"):
            await spoken_response(pipeline, WORDS)


async def test_a_response_that_the_client_has_not_seen_starts_over(serve):
    pipeline = await serve(with_relay(NotResumable))
    with counting_resumptions() as outcomes:
        async with killing(pipeline, "voice", [3]):
            answer = await pipeline.client.chat.completions.create(
                model="doubles", messages=user_messages(WORDS), **faults.ALOUD
            )
    message = answer.choices[0].message
    assert (message.content, outcomes) == (WORDS, {"restarted": 1})
    assert len(message.audio.data) * 3 // 4 == len((await spoken_response(pipeline, WORDS))[1])


async def test_what_was_held_is_dropped_when_it_cannot_be_made_again(serve):
    pipeline = await serve(with_relay(FalselyRepeatable))
    legs = dispatcher.stage_calls(range(1, 2), {})
    passage = dispatcher.RequestDispatcher(pipeline.replicas, "chat", legs, [*map(Chunk, "abc")], whole=True)
    async with killing(pipeline, "relay", [2]):
        texts = [chunk.text.strip().split("-") async for _, chunk in passage.outputs()]
    letters, runs = zip(*texts, strict=True)
    assert (letters, len(set(runs))) == (("a", "b", "c"), 1)


async def test_images_start_over_even_after_one_of_them_has_arrived(serve):
    written = pictures.manifest("image")
    pipeline, last = await serve(written), written["spec"]["topology"]["stages"][-1]["model_stage"]
    asked = {"prompt": "a cat", "n": 2, "extra_body": {"seed": 1}}
    expected = await pipeline.client.images.generate(**asked)
    timed = await pipeline.client.images.generate(
        prompt="a cat", n=2, extra_body={"return_stage_metrics": True}
    )
    async with killing(pipeline, last, [timed.stage_metrics[-1]["chunks"] - 1]):
        assert (await pipeline.client.images.generate(**asked)).data == expected.data
