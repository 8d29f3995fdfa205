"""Sentences and transcripts."""

import itertools
import random

import pytest

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import sentences, transcripts
from tests.support.runtime.payloads import stream


async def split(pieces):
    return [sentence async for sentence in sentences.split(stream(pieces))]


@pytest.mark.parametrize(
    "expected",
    [
        ["One.", "Two?", "Three!", "And no end"],
        ["Pi is 3.14, not 3.", "Really."],
        ["Dr. Who met J. R. Tolkien, e.g. at noon.", "So did I.", "Fine."],
        ['She said "Go."', "He went...", "(Slowly.)", "The end."],
        ["1. Mix it.", "**2.** Bake it.", "Or: 1. Buy it."],
        ["See No. 5, Fig. 2 and p. 7 of Jan. 3.", "No.", "I will not."],
        ["The U.S. Army left the U.S.", "It was 5 p.m. Monday, or 6 p.m.", "Then St. Paul got a Ph.D. too."],
        ["Figs, plums, etc. are sold by Acme Inc. in May, June, etc.", "Buy some."],
        ["Well... maybe\u2026 not...", '"Go!" she said.', "Count 3... 2... 1!", "Take plan B.", "The end."],
        ["Open a.test/x.html?y=1.", "Mail me@a.test."],
        ["你好。", "「再见\uff01\uff1f」", "好"],
        [],
    ],
)
async def test_sentences_end_where_a_reader_would_stop(expected):
    text = " ".join(expected) + " "
    assert await split([text]) == await split(text) == expected


async def test_a_line_break_ends_a_sentence():
    assert await split(["Ask the Dr.\nTitle\n\nText"]) == ["Ask the Dr.", "Title", "Text"]


async def test_a_sentence_comes_out_before_more_text_is_read():
    pieces = stream(["One. T", "wo."])
    assert await anext(sentences.split(pieces)) == "One."
    assert await anext(pieces) == "wo."


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        ("a" * 100 + ", " + "b" * 150 + " " + "c" * 100, [101, 251]),
        ("a" * 200 + " " + "b" * 200, [200, 200]),
        ("字" * 200 + "\uff0c" + "字" * 200, [201, 200]),
        ("a" * 700, [300, 300, 100]),
    ],
    ids=["at a comma", "at a space", "at a Chinese comma", "anywhere"],
)
async def test_an_overlong_sentence_is_cut_at_its_best_pause(text, lengths):
    assert [len(sentence) for sentence in await split([text])] == lengths


@pytest.mark.parametrize("seed", range(4))
async def test_sentences_do_not_depend_on_how_the_stream_is_cut(seed):
    chance = random.Random(seed)
    tokens = [*"   ...?!,\n\"')*\u2026\u3002", "Dr", "e.g", "A", "I", "3", "14", "word", "x" * 140]
    tokens += ["No", "U.S", "etc", "The", "」", ":", "1"]
    for _ in range(100):
        text = "".join(chance.choices(tokens, [chance.random() ** 3 for _ in tokens], k=60))
        cuts = sorted(chance.choices(range(len(text)), k=chance.choice([2, 20, 200])))
        whole = await split([text])
        assert await split(text[a:b] for a, b in itertools.pairwise([0, *cuts, None])) == whole, text
        assert "".join("".join(whole).split()) == "".join(text.split())
        assert all(0 < len(sentence) <= sentences.MAX_CHARS for sentence in whole)


async def test_transcripts_take_the_places_of_audio_parts():
    messages = [{"role": "user", "content": [None]}, {"role": "user", "content": ["Also:", None, "Thanks."]}]
    assert await transcripts.fill(messages, stream([Chunk("one"), Chunk("two")])) == [
        {"role": "user", "content": "one"},
        {"role": "user", "content": "Also:\ntwo\nThanks."},
    ]


@pytest.mark.parametrize("count", [0, 2])
async def test_a_wrong_number_of_transcripts_is_an_error(count):
    with pytest.raises(RequestError, match=f"{count} transcripts arrived for 1 audio parts"):
        await transcripts.fill([{"role": "user", "content": [None]}], stream([Chunk("x")] * count))
