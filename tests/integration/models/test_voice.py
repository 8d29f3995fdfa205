"""deploy/voice.yaml on real weights, through one `omnistage run` and the official client."""

import base64
import difflib
import re

import httpx
import openai
import pytest
from openai.types.audio import TranscriptionVerbose

from hack import paths
from tests.support.runtime import commands, in_process
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.payloads import audio_part, samples, silence, user_messages, wav, word_overlap
from tests.support.runtime.waits import until
from tests.support.speech.story import STORY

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
    async with in_process.client(voice.url()) as client:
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
    return await client.chat.completions.create(model="voice", messages=user_messages(content), **options)


async def test_a_spoken_question_gets_a_spoken_answer_that_starts_before_its_text_ends(client, recording):
    question = [audio_part(wav(recording(QUESTION), PIPER_RATE))]
    text, sound, text_at_first_sound = "", b"", ""
    async for chunk in await chat(client, question, stream=True, max_tokens=64, **ALOUD):
        delta = chunk.choices[0].delta
        text += delta.content or ""
        sound += base64.b64decode(delta.audio.data or "")
        if not sound:
            text_at_first_sound = text
    heard = await hear(client, wav(sound), language="English")
    assert re.search("moon|lunar", text, re.IGNORECASE)
    assert len(text_at_first_sound) < len(text)
    assert word_overlap(text, heard) > 0.5, (text, heard)


async def test_speech_is_understood_and_follows_its_speed(client):
    text = "## Prices 🎉\n- Dr. Smith paid **$3.50** for [the red book](https://example.com/b)."
    usual, quick = [await speak(client, text, speed=speed, extra_body={"seed": 1}) for speed in (1, 1.5)]
    assert len(samples(usual)[1]) / len(samples(quick)[1]) == pytest.approx(1.5, rel=0.03)
    heard = await hear(client, quick, language="en-US")
    assert re.search(r"Smith paid \$3.50 for the red book", heard, re.IGNORECASE), heard
    assert (await client.get("/audio/voices", cast_to=object))["voices"] == ["en_US-ljspeech-medium"]


async def test_a_transcription_s_prompt_sets_its_style(client, recording):
    style = "it was late we were tired so we went to bed and nobody said a word"
    heard = await hear(client, wav(recording(SENTENCE), PIPER_RATE), language="en", prompt=style)
    assert word_overlap(SENTENCE, heard) > 0.6, heard
    assert heard.islower()


async def test_a_clip_longer_than_the_model_s_window_is_transcribed_to_its_end(client, recording):
    clip = recording(SENTENCE) + bytes(27 * PIPER_RATE * 2) + recording(QUESTION)
    heard = await hear(client, wav(clip, PIPER_RATE), language="en")
    assert re.search("(children|river).*(facts|moon)", heard, re.IGNORECASE), heard


def words(text):
    return re.findall(r"[a-z]+", text.lower())


async def test_a_long_recording_is_transcribed_once_and_whole_with_its_times(client, recording):
    sounds = [recording(sentence) for sentence in STORY]
    clip = {"model": "voice", "file": ("story.wav", wav(b"".join(sounds), PIPER_RATE))}
    create, said = client.audio.transcriptions.create, words(" ".join(STORY))
    timed = TranscriptionVerbose.model_validate(
        (await create(**clip, response_format="verbose_json")).to_dict()
    )
    *deltas, done = [event async for event in await create(**clip, language="en", stream=True)]
    assert (timed.language, timed.duration > 60, len(deltas)) == ("english", True, 3)
    assert "".join(event.delta for event in deltas) == done.text
    for text in (done.text, timed.text, " ".join(segment.text for segment in timed.segments)):
        edits = difflib.SequenceMatcher(None, said, words(text), autojunk=False).get_opcodes()
        # A misheard word may come out as two. A lost or doubled phrase changes the count by more.
        assert max(abs((b - a) - (d - c)) for _, a, b, c, d in edits) <= 1, text
        assert sum(b - a for kind, a, b, _, _ in edits if kind == "equal") > 0.9 * len(said), text
    for number, word in [(0, "farmer"), (7, "mountains"), (15, "library")]:
        middle = (sum(map(len, sounds[:number])) + len(sounds[number]) / 2) / 2 / PIPER_RATE
        (segment,) = [each for each in timed.segments if word in each.text]
        assert segment.start < middle < segment.end < segment.start + 10
        assert 0 < segment.no_speech_prob < 0.5


async def test_silence_has_no_words(client):
    assert await hear(client, silence(40)) == ""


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
        (chat(client, "Hi.", reasoning_effort="high"), "reasoning_effort", "does not reason"),
        (hear(client, silence(1), language="klingon"), "language", "klingon"),
        (hear(client, silence(1), language="en", prompt="moon " * 300), "prompt", "the most is 224"),
        (chat(client, "Hi.", modalities=["audio"], audio={"voice": "bob"}), "voice", "en_US-ljspeech-medium"),
    ]:
        with subtests.test(f"{param}: {words}"):
            with pytest.raises(openai.BadRequestError, match=words) as raised:
                await call
            assert raised.value.param == param


async def test_a_prompt_that_overflows_the_context_has_openai_s_error_code(client, subtests):
    for case, call in {
        "no room for the answer": chat(client, "Hi.", max_tokens=1020),
        "too many tokens": chat(client, "moon " * 2000, stream=True),
        "too many characters to tokenize": chat(client, "moon " * 200_000),
        "spoken": chat(client, "moon " * 2000, modalities=["text", "audio"], audio={"voice": "alloy"}),
        "a completion": client.completions.create(model="voice", prompt="moon " * 2000),
    }.items():
        with subtests.test(case):
            with pytest.raises(openai.BadRequestError) as raised:
                await call
            assert raised.value.code == "context_length_exceeded"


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
