"""What the Piper engine says, in the phonemes of the real espeak-ng."""

import pytest

from tests.support.speech import readings

pytestmark = pytest.mark.models


@pytest.mark.parametrize(
    ("text", "right"), readings.labelled("development"), ids=lambda value: str(value)[:30]
)
async def test_an_english_voice_says_what_the_text_means(text, right):
    assert await readings.normalized(text) in map(readings.verbatim, right)


async def test_the_held_out_set_is_read_as_well_as_the_docs_say():
    cases = readings.labelled("held_out")
    missed = [
        text for text, right in cases if await readings.normalized(text) not in map(readings.verbatim, right)
    ]
    assert len(missed) <= 3, missed


async def test_letters_that_are_no_numeral_are_spelled_without_the_word_roman():
    assert readings.verbatim("roman") in readings.verbatim("an IV drip")
    assert readings.verbatim("roman") not in await readings.normalized("an IV drip in vi, for XI or xii")


@pytest.mark.parametrize(
    ("language", "text", "right"),
    [
        ("de", "<p>Es gilt 2 &lt; 7.</p>", "Es gilt 2 kleiner 7"),
        ("de", "Heinrich geht 12 km für $3-8.", "Heinrich geht 12 km für $3-8."),
        ("fr", r"Donc \(2 > 1\).", "Donc 2 supérieur 1"),
        ("fr", "Le 12/03/2024, 10³.", "Le 12/03/2024, 10 puissance 3"),
        ("de", "10³", "10 Zirkumflex 3"),
        ("es", "Un cafe\u0301 <think>no</think>solo.", "Un café solo"),
    ],
)
async def test_another_language_is_read_in_its_own_words(language, text, right):
    assert await readings.normalized(text, language) == readings.verbatim(right, language)


@pytest.mark.parametrize("language", ["en-us", "de", "fr", "es", "ru", "pl", "hi"])
async def test_no_sign_vanishes_in_any_language(language):
    texts = [f"2 {sign} 7" for sign in ["", *"<>≤≥=^\u00d7÷∈", "-7 +"]] + ["2 7 + 7"]
    phonemes = [await readings.normalized(text, language) for text in texts]
    assert len(set(phonemes)) == len(texts)
    assert await readings.normalized("2 7", language) == phonemes[0]
