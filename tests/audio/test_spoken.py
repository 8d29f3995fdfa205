"""What language models write, and what a voice is given to say."""

import pytest

from omnistage_runtime.processors import english, spoken
from tests.runtime.support import stream

# fmt: off
WRITTEN = {
    "numbers": ("Pi is 3.14. It costs $1,299.99 at 10:30. Get v1.2.3. 2*3 is 2 * 3, not 2**3.",
                ["Pi is 3.14.", "It costs $1,299.99 at 10:30.", "Get v1.2.3.", "2*3 is 2 * 3, not 2**3."]),
    "stars": ("Two **LLM**s, **H**i and *(this)*: 2*(a+b)*c or x**2.",
              ["Two LLMs, Hi and (this): 2*(a+b)*c or x**2."]),
    "heading": ("\ufeff## 1. The **big** _plan_\r\n---\r\nUse `snake_case`, ~~not~~ \\#2.\r\n",
                ["1: The big plan", "Use snake_case, not #2."]),
    "lists": ("Steps:\n1. **Mix.** Then rest.\n**2.** Bake *5*.\n  - one\n* [x] two\n> \u2022 -3 is cold",
              ["Steps:", "1: Mix.", "Then rest.", "2: Bake 5.", "one", "two", "-3 is cold"]),
    "links": ('See [the docs](https://a.test/x_(y) "Title"), ![a cat](c.png) or https://www.a.test/b.html.[^1]',
              ["See the docs, a cat or a.test/b.html."]),
    "a link of two sentences": ("[One. Two](http://a.test). End", ["One.", "Two.", "End"]),
    "table": ("| City | Size |\n|:--|--:|\n| Oslo | 0.7<br>million |\n", ["City, Size", "Oslo, 0.7 million"]),
    "code": ("Run:\n```c++\nint x = 1;\n}\n```\nDone.", ["Run:", "int x = 1;", "Done."]),
    "emoji": ("Hi 👩🏽\u200d💻! Go🇳🇴team \u2764\ufe0f. 1\ufe0f\u20e3 first ✅\n🎉🎉",
              ["Hi!", "Go team.", "1 first"]),
    "other scripts": ("**你好。**这是**重点**内容。क्\u200dष ठीक है। हाँ",
                      ["你好。", "这是重点内容。", "क्\u200dष ठीक है।", "हाँ"]),
    "a model's own tags": ("Well <laugh> fine.\x01", ["Well <laugh> fine."]),
    "as others save it": ("Title\r1.\u00a0Go \x1b[1;32mnow\x1b[0m.", ["Title", "1: Go now."]),
    "no letters": ("... *** !? 😀\n___", []),
}
# fmt: on


@pytest.mark.parametrize("kind", WRITTEN)
async def test_only_the_words_are_said_however_they_arrive(kind):
    text, said = WRITTEN[kind]
    for pieces in ([text], text):
        assert [sentence async for sentence in spoken.split(stream(pieces))] == said


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("$3.50, $1, €0.99 or £1,200.00.", "3 dollars and 50 cents, 1 dollar, 99 cents or 1,200 pounds."),
        (
            "$2.5 million, $40k, $0.125 or $5 Bob",
            "2.5 million dollars, 40 thousand dollars, 0.125 dollars or 5 dollars Bob",
        ),
        ("$5m, $2 Million, US$1T", "5 million dollars, 2 Million dollars, US 1 trillion dollars"),
        ("$0.01 or £1.01, but $2x, $1.5x or €3,50", "1 cent or 1 pound and 1 penny, but $2x, $1.5x or €3,50"),
        ("At 09:00, 2*(3+4)*5", "At 9 o'clock, 2 times (3+4) times 5"),
        ("No. 5 is #1 in C#. No. It is 2 * 3.", "number 5 is number 1 in C#. No. It is 2 times 3."),
        ("At 9:00 a.m., 10:00 or 10:30, for 1:00:00", "At 9 a.m., 10 o'clock or 10:30, for 1:00:00"),
    ],
)
def test_english_is_put_in_the_order_in_which_it_is_said(written, said):
    assert english.as_said(written) == said
