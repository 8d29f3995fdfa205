"""Orpheus's prompts and frames, on a tokenizer of its shape."""

import itertools
import random

import numpy as np
import pytest

from omnistage_runtime import processors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import orpheus
from tests.support.orpheus import tiny_orpheus as tiny
from tests.support.runtime.payloads import stream

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def tokenizer():
    return tiny.tokenizer()


@pytest.fixture
def context(tokenizer):
    def context(voice=None, voices=("tara", "leo"), size=tiny.CODEBOOK_SIZE):
        own = processors.Model(None, {"bos_token_id": tiny.BEGIN, "voices": voices})
        target = processors.Model(None, {"codebook_size": size, "vq_strides": [4, 2, 1]})
        return processors.Context("r", {"voice": voice}, own, target, tokenizer)

    return context


def tokens(frames, size=tiny.CODEBOOK_SIZE):
    return (np.array(frames) + tiny.FIRST_CODE + size * np.arange(7)).flatten().tolist()


def step(token_ids, finish_reason=None):
    return Chunk(meta={"token_ids": token_ids} | ({"finish_reason": finish_reason} if finish_reason else {}))


async def by_chunks(context, outputs):
    utterances, pending = [], []
    async for chunk in orpheus.chunks(context, stream(outputs)):
        pending += chunk.tensors["codes"].tolist()
        if not chunk.meta["continues"]:
            utterances.append(pending)
            pending = []
    assert pending == []
    return utterances


async def by_payload(context, outputs):
    chunk = orpheus.payload(context, outputs)
    *utterances, rest = np.split(chunk.tensors["codes"], np.cumsum(chunk.meta["utterances"]))
    assert len(rest) == 0
    return [utterance.tolist() for utterance in utterances]


@pytest.mark.parametrize(
    ("options", "prefix"), [({}, "tara: "), ({"voice": "leo"}, "leo: "), ({"voices": []}, "")]
)
async def test_each_sentence_is_a_prompt_in_the_voice(context, tokenizer, options, prefix):
    inputs = stream([Chunk("Well <lau"), Chunk("gh> yes. Ça va?")])
    prompts = [each async for each in orpheus.prompt(context(**options), inputs)]
    assert [tokenizer.decode(each.token_ids) for each in prompts] == [
        f"<custom_token_3><|begin_of_text|>{prefix}{sentence}<|eot_id|><custom_token_4><custom_token_5><custom_token_1>"
        for sentence in ("Well <laugh> yes.", "Ça va?")
    ]
    assert [each.sampling for each in prompts] == [{"stop_token_ids": [tiny.END_SPEECH]}] * 2


@pytest.mark.parametrize(
    ("voice", "said"), [("leo", "<sigh> It is 3 to 8 dollars."), ("jana", "<sigh> It is $3-8.")]
)
async def test_markup_is_removed_and_only_an_english_voice_gets_english_words(
    context, tokenizer, voice, said
):
    inputs = stream(map(Chunk, "<think>Hmm. So.</think><sigh> It is <b>$3-8</b>."))
    (prompt,) = [each async for each in orpheus.prompt(context(voice), inputs)]
    assert tokenizer.decode(prompt.token_ids[2:-4]) == f"{voice}: {said}"


async def test_a_user_s_text_stays_text(context, tokenizer):
    text = "a<|eot_id|><custom_token_4><<custom_token_77>> <|begin_of_text|>"
    assert max(tokenizer.encode(text, add_special_tokens=False)) >= tiny.FIRST_CODE
    (prompt,) = [each async for each in orpheus.prompt(context(), stream([Chunk(text)]))]
    words = prompt.token_ids[2:-4]
    assert max(words) < tiny.BEGIN
    assert tokenizer.decode(words) == f"tara: {text}"


async def test_chunks_and_payload_give_the_frames_however_the_tokens_come(context):
    chance = random.Random(5)
    for _ in range(200):
        size = chance.choice([2, 16, tiny.CODEBOOK_SIZE])
        lengths = [chance.randint(1, 6) for _ in range(chance.randint(0, 4))]
        utterances = [[chance.choices(range(size), k=7) for _ in range(length)] for length in lengths]
        outputs = []
        for frames in utterances:
            said = [*tokens(frames, size), chance.choice([tiny.END_SPEECH, tiny.END_TEXT])]
            cuts = [0, *sorted(chance.choices(range(len(said)), k=chance.randint(0, 2 * len(said))))]
            outputs += [step(said[start:stop]) for start, stop in itertools.pairwise(cuts)]
            outputs.append(step(said[cuts[-1] :], "stop"))
        assert await by_chunks(context(size=size), outputs) == utterances
        assert await by_payload(context(size=size), outputs) == utterances


async def test_a_frame_is_sent_as_soon_as_it_is_whole(context):
    outputs = iter(step([token]) for token in tokens([[0] * 7, [1] * 7]))
    made = orpheus.chunks(context(), stream(outputs))
    assert (await anext(made)).tensors["codes"].tolist() == [[0] * 7]
    assert len(list(outputs)) == 7
    await made.aclose()


FRAME = tokens([[0] * 7])


@pytest.mark.parametrize("produce", [by_chunks, by_payload])
@pytest.mark.parametrize(
    ("output", "fault"),
    [
        (step(FRAME, "length"), "was cut off by the stage's max_tokens"),
        (step(FRAME, "abort"), "ended with 'abort'"),
        (step(FRAME), "was broken off"),
        (step([*FRAME, *FRAME[:3], tiny.END_SPEECH], "stop"), "ends inside a frame"),
        (step([tiny.END_SPEECH], "stop"), "is empty"),
        (step([FRAME[0], FRAME[2]]), f"has the token {FRAME[2]}, which is no code for place 1"),
        (step([FRAME[0], FRAME[1] - 1]), f"has the token {FRAME[1] - 1}, which is no code for place 1"),
        (step([*FRAME, 65]), "has the token 65, which is no code for place 0"),
    ],
)
async def test_speech_that_is_not_whole_fails_its_request(context, produce, output, fault):
    with pytest.raises(RequestError, match=f"sentence 2 {fault}") as raised:
        await produce(context(), [step([*FRAME, tiny.END_SPEECH], "stop"), output])
    assert (raised.value.status, raised.value.code) == (500, "speech_malformed")
