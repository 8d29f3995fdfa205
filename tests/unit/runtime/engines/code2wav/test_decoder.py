"""Requests that fail, stall or leave, each beside one that must not notice; and admission at the gateway."""

import asyncio
import contextlib
import gc
import re
import threading
import weakref

import numpy as np
import openai
import prometheus_client
import pytest

from hack import paths
from omnistage_runtime import current_request
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import handshake
from omnistage_runtime.errors import BusyError, RequestError
from tests.support.code2wav import harness
from tests.support.code2wav.harness import Blur, BlurEngine, SlowBlurEngine, context, listen, utterance
from tests.support.runtime import fake_pipelines, in_process, waits
from tests.support.runtime.payloads import stream
from tests.support.runtime.waits import until

CODES = np.arange(80).reshape(40, 2)
SOUND = harness.whole(Blur(), [CODES])


@pytest.fixture
def engine():
    with contextlib.closing(BlurEngine(context({"decode_batch_max_size": 4}))) as engine:
        yield engine


async def beside_a_sound_request(engine, inputs, codes=CODES):
    other, sounds = await asyncio.gather(
        listen(engine, inputs), listen(engine, [utterance(codes)]), return_exceptions=True
    )
    np.testing.assert_array_equal(np.concatenate(sounds), SOUND)
    engine.check()
    return other


def count(name, **labels):
    sample = f"omnistage_code2wav_{name}"
    return prometheus_client.REGISTRY.get_sample_value(sample, {"stage": "code2wav"} | labels) or 0


@pytest.mark.parametrize(
    ("chunk", "words"),
    [
        (utterance(CODES[:0]), "it has no frames"),
        (utterance(np.array([]), continues=True), "it has no frames"),
        (Chunk("text"), "no tensor named codes"),
        (utterance(CODES.T), "a frame has 40 codes, and the codec takes 2"),
        (utterance(CODES.reshape(2, 20, 2)), r"\[2, 20, 2\]"),
        (utterance(np.array(3)), r"not \[\]"),
        (utterance(CODES / 2), "float64, and the codec takes integers"),
        (utterance(CODES - 1), "the code -1 is outside"),
        (utterance(CODES + 21), "the code 100 is outside"),
        (utterance(CODES, utterances=[39]), "add up to 40"),
        (utterance(CODES, utterances=[41, -1]), "add up to 40"),
        (utterance(CODES, utterances=40), "add up to 40"),
    ],
)
async def test_an_empty_or_malformed_request_fails_alone(engine, chunk, words):
    with pytest.raises(RequestError, match=words):
        raise await beside_a_sound_request(engine, [chunk])


@pytest.mark.parametrize(
    ("codes", "words"),
    [(CODES * np.nan, "NaN"), (CODES * 1e300, "infinite"), (CODES, "floating"), (CODES * 1j, "floating")],
)
async def test_latents_must_be_finite_real_numbers(codes, words):
    with (
        contextlib.closing(BlurEngine(context(), codebook_size=None)) as engine,
        pytest.raises(RequestError, match=words),
    ):
        raise await beside_a_sound_request(engine, [utterance(codes)], CODES.astype(np.float16))


@pytest.mark.parametrize("inputs", [[], [utterance(CODES[:0], utterances=[])]])
async def test_text_with_nothing_to_say_gives_no_sound_and_no_error(engine, inputs):
    assert await beside_a_sound_request(engine, inputs) == []


async def test_a_pass_that_raises_fails_only_the_request_that_made_it(engine):
    shapes = harness.record(engine.codec)
    error = await beside_a_sound_request(engine, [utterance(np.full((40, 2), Blur.POISON))])
    assert isinstance(error, ArithmeticError)
    assert [shape.rows for shape in shapes[:3]] == [2, 1, 1]


async def test_an_error_of_the_input_reaches_the_request(engine):
    async def breaking():
        yield utterance(CODES)
        raise RequestError("The feeder has gone.")

    assert "feeder" in (await beside_a_sound_request(engine, breaking())).message


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda sounds: sounds[:1], "1 waveforms for a batch of 2"),
        (lambda sounds: [*sounds, sounds[0]], "3 waveforms for a batch of 2"),
        (lambda sounds: sounds[:, 1:], r"shape \[11\] in place of \[12\]"),
        (lambda sounds: sounds * np.nan, "NaN"),
    ],
)
async def test_wrong_waveforms_are_an_error(engine, spoil, words):
    engine.codec.decode = lambda batch: spoil(Blur().decode(batch))
    for error in await asyncio.gather(
        *(listen(engine, [utterance(CODES)]) for _ in "ab"), return_exceptions=True
    ):
        with pytest.raises(RequestError, match=words):
            raise error


async def test_a_codec_that_can_decode_nothing_stops_the_stage(engine):
    await listen(engine, [utterance(CODES)])
    with pytest.raises(ArithmeticError):
        await listen(engine, [utterance(np.full((9, 2), Blur.POISON))])
    engine.check()
    engine.codec.POISON = 0
    with pytest.raises(ArithmeticError):
        await listen(engine, [utterance(CODES)])
    with pytest.raises(ArithmeticError):
        engine.check()


async def test_context_longer_than_the_audio_is_logged(engine, caplog):
    await listen(engine, [utterance(CODES[:3])])
    assert not caplog.text
    with current_request.serving("speech-1"):
        await listen(engine, [utterance(CODES[:2])])
    assert "speech-1: the context of 3 frames is longer than an utterance of 2" in caplog.text


async def test_a_client_that_stalls_holds_back_its_own_upstream_stage_and_nobody_else(engine):
    fed = []

    async def endless():
        while True:
            fed.append(len(CODES))
            yield utterance(CODES, continues=True)

    async with contextlib.aclosing(engine.generate({}, endless())) as stalled:
        await anext(stalled)
        await beside_a_sound_request(engine, [utterance(CODES)])
        assert sum(fed) <= 4 * len(CODES)
        for _ in range(20):
            await anext(stalled)
        assert sum(fed) > 8 * len(CODES)


async def test_an_abort_in_the_middle_of_a_pass_leaves_nothing(engine):
    entered, go, tasks = threading.Event(), threading.Event(), asyncio.all_tasks()

    def gated(batch):
        entered.set()
        go.wait(waits.TIMEOUT_SECONDS)
        return Blur().decode(batch)

    async def unending(codes):
        yield utterance(codes, continues=True)
        await asyncio.Future()

    engine.codec.decode, codes = gated, CODES.copy()
    held, aborted = weakref.ref(codes), asyncio.create_task(listen(engine, unending(codes)))
    other = asyncio.create_task(listen(engine, [utterance(CODES)]))
    await until(entered.is_set)
    await waits.cancel(aborted)
    go.set()
    np.testing.assert_array_equal(np.concatenate(await other), SOUND)
    assert asyncio.all_tasks() == tasks
    del codes, aborted
    gc.collect()
    assert held() is None


async def test_metrics_count_clients_and_not_the_warm_up():
    def counts():
        late = [count("underruns_total", cause=cause) for cause in ("decoder", "input")]
        return np.array([count("batch_size_count"), count("playback_slack_seconds_count"), *late])

    async def in_two_parts(pause, frames):
        passes = count("batch_size_count")
        yield utterance(CODES[:4])
        await until(lambda: count("batch_size_count") > passes)
        await asyncio.sleep(0)
        engine.codec.now += pause
        yield utterance(CODES[:frames])

    with contextlib.closing(BlurEngine(context({"codec_chunk_ramp": [4]}), frame_cost=0.04)) as engine:
        before = counts()
        with current_request.serving("_warmup_0"):
            await listen(engine, [utterance(CODES)])
        assert list(counts() - before) == [0, 0, 0, 0]
        await listen(engine, in_two_parts(pause=60, frames=4))
        assert list(counts() - before) == [2, 1, 0, 1]
        await listen(engine, in_two_parts(pause=0, frames=16))
        assert list(counts() - before) == [4, 2, 1, 1]


async def room(engine):
    """How many requests a newly warmed engine admits at once, up to 50."""
    with contextlib.closing(engine), contextlib.ExitStack() as holds:
        for _, inputs in engine.rehearsals():
            with current_request.serving("_warmup_0"):
                await listen(engine, stream(inputs))
        for admitted in range(50):
            try:
                engine.admit({})
            except BusyError:
                return admitted
            holds.enter_context(engine.hold({}))
    return 50


async def test_admission_follows_the_measured_cost_and_always_takes_one():
    assert await room(BlurEngine(context(), frame_cost=100)) == 1
    assert 1 < await room(SlowBlurEngine(context())) < await room(BlurEngine(context(), frame_cost=0.01)) < 50
    assert await room(BlurEngine(context(admission=False), frame_cost=100)) == 50


async def test_the_gateway_answers_429_until_there_is_capacity(tmp_path):
    manifest = fake_pipelines.manifest(("relay", "voice"), voice={"max_start_delay_seconds": 0})
    talker, voice = manifest["spec"]["topology"]["stages"]
    talker["engine"] = "tests.support.code2wav.harness.Talker"
    voice |= {"engine": "tests.support.code2wav.harness.SlowBlurEngine", "input_type": "codes"}
    (tmp_path / "token").write_text("secret")
    pipeline = in_process.Pipeline(manifest, handshake.Membership("r1", tmp_path / "token"))
    speech, asking = (
        pipeline.client.audio.speech,
        {"model": "doubles", "voice": "alloy", "response_format": "pcm"},
    )
    try:
        await asyncio.gather(pipeline.add("relay"), pipeline.add("voice"))
        async with speech.with_streaming_response.create(input="Wait.", **asking) as first:
            with pytest.raises(openai.RateLimitError, match="stutter") as refusal:
                await speech.create(input="Hello. " * 7, **asking)
            assert int(refusal.value.response.headers["Retry-After"]) >= 1
            pipeline.engine("relay").go.set()
            sound = await first.read()
        await until(lambda: not pipeline.active())
        assert (await speech.create(input="Hello. " * 7, **asking)).content == sound != b""
    finally:
        await pipeline.close()


async def test_the_manual_s_codec_decodes_its_codes():
    (source,) = re.findall(
        r"```python\n(.*?)```", (paths.ROOT / "docs/reference/engines.md").read_text(), re.DOTALL
    )
    exec(source, names := {})
    with contextlib.closing(names["TonesEngine"](context())) as engine:
        sound = np.concatenate(await listen(engine, [utterance(np.full((50, 1), 9))]))
    assert (len(sound), np.abs(np.fft.rfft(sound)).argmax()) == (24_000, 450)
