"""deploy/voice.yaml on real weights, through one `omnistage run` and the official client."""

import base64
import re

import httpx
import openai
import pytest

from hack import paths
from tests.runtime import commands, inprocess
from tests.runtime.support import audio_part, metric, samples, says, share, silence, until, wav

pytestmark = pytest.mark.models

SLOW = 180
PIPER_RATE = 22_050
QUESTION = "Tell me three facts about the moon."
SENTENCE = "The children walked to the river in the morning, and they came home before dinner."
ALOUD = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    folder, manifest = tmp_path_factory.mktemp("voice"), paths.ROOT / "deploy" / "voice.yaml"
    # vLLM's own cache starts empty, as it does in a pod.
    with commands.run(folder, manifest, VLLM_CACHE_ROOT=str(folder / "vllm")) as command:
        command.url(seconds=600)
        yield command
        command.process.terminate()
        assert command.finish() == 0


@pytest.fixture
async def client(voice):
    async with inprocess.client(voice.url()) as client:
        yield client.with_options(timeout=SLOW)


@pytest.fixture(scope="module")
def recording():
    """Text as raw samples from Piper with its randomness off, so that a model always hears the same."""
    import piper

    file = min(
        paths.hub_cache().glob("models--rhasspy--piper-voices/snapshots/*/**/en_US-ljspeech-medium.onnx")
    )
    reader, steady = piper.PiperVoice.load(file), piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda text: b"".join(piece.audio_int16_bytes for piece in reader.synthesize(text, steady))


async def speak(client, text, **options):
    return (await client.audio.speech.create(model="voice", voice="alloy", input=text, **options)).content


async def hear(client, sound, **options):
    return (await client.audio.transcriptions.create(model="voice", file=("sound", sound), **options)).text


async def chat(client, content, **options):
    return await client.chat.completions.create(model="voice", messages=says(content), **options)


async def test_a_spoken_question_gets_a_spoken_answer_that_starts_before_its_text_ends(client, recording):
    question = [audio_part(wav(recording(QUESTION), PIPER_RATE))]
    text, sound, text_at_first_sound = "", b"", ""
    async for chunk in await chat(client, question, stream=True, max_tokens=64, **ALOUD):
        delta = chunk.choices[0].delta
        text += delta.content or ""
        sound += base64.b64decode(delta.audio.data or "")
        if not sound:
            text_at_first_sound = text
    heard = await hear(client, wav(sound), language="en")
    assert re.search("moon|lunar", text, re.IGNORECASE)
    assert len(text_at_first_sound) < len(text)
    assert share(text, heard) > 0.5, (text, heard)


async def test_speech_is_understood_and_follows_its_speed(client):
    usual, quick = await speak(client, SENTENCE), await speak(client, SENTENCE, speed=4)
    heard = await hear(client, usual)
    assert share(SENTENCE, heard) > 0.5, heard
    assert len(samples(quick)[1]) < 0.8 * len(samples(usual)[1])


async def test_a_transcription_s_prompt_sets_its_style(client, recording):
    style = "it was late we were tired so we went to bed and nobody said a word"
    heard = await hear(client, wav(recording(SENTENCE), PIPER_RATE), language="en", prompt=style)
    assert share(SENTENCE, heard) > 0.6, heard
    assert heard.islower()


async def test_a_clip_longer_than_the_model_s_window_is_heard_to_its_end(client, recording):
    clip = recording(SENTENCE) + bytes(27 * PIPER_RATE * 2) + recording(QUESTION)
    heard = await hear(client, wav(clip, PIPER_RATE), language="en")
    assert re.search("(children|river).*(facts|moon)", heard, re.IGNORECASE), heard


async def test_sampling_parameters_take_effect(client):
    question = "Why is the sky blue?"
    greedy = await chat(client, question, max_tokens=8)
    text = greedy.choices[0].message.content
    assert "sky" in text
    assert (greedy.choices[0].finish_reason, greedy.usage.completion_tokens) == ("length", 8)
    (stopped,) = (await chat(client, question, stop="sky")).choices
    assert (stopped.message.content, stopped.finish_reason) == (text.partition("sky")[0], "stop")
    wild = {"temperature": 2, "top_p": 0.99, "presence_penalty": 1, "frequency_penalty": 1, "max_tokens": 8}
    one, again, other = [
        (await chat(client, question, seed=seed, extra_body={"top_k": 2**31 - 1}, **wild)).choices[0].message
        for seed in (1, 1, -(2**63))
    ]
    assert one.content == again.content != other.content


async def test_what_a_model_cannot_do_is_a_400(client, subtests):
    for call, param, words in [
        (chat(client, "Hi.", max_tokens=5000), "max_tokens", "context of 1024"),
        (chat(client, "Hi.", max_tokens=1024, stream=True), "max_tokens", "context of 1024"),
        (chat(client, "Hi.", max_tokens=1020), "messages", "1024 tokens"),
        (chat(client, "moon " * 2000), "messages", "1024 tokens"),
        (hear(client, silence(1), language="klingon"), "language", "klingon"),
        (hear(client, silence(1), language="en", prompt="moon " * 500), "prompt", "448"),
        (hear(client, silence(1), language="en", prompt="moon " * 300), "prompt", "the most is 224"),
        (chat(client, "Hi.", modalities=["audio"], audio={"voice": "bob"}), "voice", "en_US-ljspeech-medium"),
    ]:
        with subtests.test(f"{param}: {words}"):
            with pytest.raises(openai.BadRequestError, match=words) as raised:
                await call
            assert raised.value.param == param


async def test_a_client_that_leaves_stops_the_request_inside_vllm(voice, client):
    url = voice.expect(r"thinker: ready; metrics at (\S+)")[1]
    async with httpx.AsyncClient(verify=False, trust_env=False) as http:

        async def read(name, **labels):
            return metric((await http.get(url)).text, name, **labels)

        async def running(count):
            return await read("vllm:num_requests_running") == count

        aborted = await read("omnistage_stage_requests_total", outcome="aborted")
        before = await read("vllm:generation_tokens_total")
        async with await chat(client, "Write a long story about a dragon.", stream=True, max_tokens=900):
            await until(lambda: running(1))
        # vLLM refreshes its metrics only when it takes a step, so give it one to take.
        await chat(client, "Hi.", max_tokens=2)
        await until(lambda: running(0))
        assert await read("vllm:generation_tokens_total") - before < 50
        assert await read("omnistage_stage_requests_total", outcome="aborted") == aborted + 1


def test_vllm_starts_no_process_that_it_can_do_without(voice):
    titles = [" ".join(process.cmdline()) for process in voice.family()]
    assert sum("VLLM::EngineCore" in title for title in titles) == 2
    assert [title for title in titles if "VLLM::Worker" in title] == []
    # The process that inspects a model's class is gone by now, but would have left its findings.
    assert list(voice.folder.glob("vllm/modelinfos/*")) == []
