"""What language models write, and what a voice is given to say."""

import itertools
import random

import pytest

from omnistage_runtime.processors import spoken
from omnistage_runtime.processors.normalization import scanner
from tests.support.runtime.payloads import stream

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
    "HTML": ('<!DOCTYPE html><h1 class="a>b">Menu</h1>'
             '<p>Fish &amp; chips are <EM>rea</EM>dy&#33;</p><ul><li>One<li>Two',
             ["Menu", "Fish & chips are ready!", "One", "Two"]),
    "an HTML table": ('<table><tr><td>5</td> <td>10<sup>3</sup></td></tr><tr><td><img src=a.png alt="a cat">',
                      ["5, 10³", "a cat"]),
    "what a page hides": ("A<!-- 1. 2 -->b <script>if (a<b) go();</script><style>p {}</style>c", ["Ab c"]),
    "an entity is text": ("&lt;p&gt; caf&eacute; &#xFF21; AT&T &nosuch; &#1;", ["<p> café A AT&T &nosuch;"]),
    "SSML": ('<?xml version="1.0"?><speak>Wait<break time="1s"/>for <sub alias="the web">WWW</sub>, <say-as '
             'interpret-as="digits">12</say-as> <amazon:effect name="soft">now</amazon:effect>.</speak>',
             ["Wait", "for the web, 1 2 now."]),
    "a think block": ("<think>\nKeep it short. Is 2 < 3?\n</think>\n\nGood morning.", ["Good morning."]),
    "a long think block": (f"Hi.<THINKING>{'Hmm. ' * 500}</THINKING>Yes.", ["Hi.", "Yes."]),
    "a think block in a sentence": ("It is <think> Hmm. Yes </think> five.", ["It is five."]),
    "a think block that never closes": ("Hello. <think>First I must. Then", ["Hello."]),
    "a tag that is spoken of": ("Models write <think> first. Use the <div> tag, or `<script>`. Bye.",
                                ["Models write think first.", "Use the div tag, or <script>.", "Bye."]),
    "a tag in quotes or a type": ('Say "<think>". A List<Thought> is fine.',
                                  ['Say "think".', "A List<Thought> is fine."]),
    "a script or a comment that is spoken of": ('Add <script src="a.js"> last. Write <!-- or <think>! Bye.',
                                                ["Add script last.", "Write <!-- or think!", "Bye."]),
    "a comment in a sentence": ("It is <!-- not. Really --> so.", ["It is so."]),
    "placeholders": ("Enter <code> and set <title>. Run <code>ls</code>. Press <q> then.",
                     ["Enter code and set title.", "Run ls.", "Press q then."]),
    "stars that are no emphasis": ("Dial *67. Press *1* for 5*.5, 3 *4 or 5 \u2796 2.",
                                   ["Dial *67.", "Press 1 for 5*.5, 3 *4 or 5 \u2212 2."]),
    "a tag that never closes": ('See <a href="x. Then go.', ['See <a href="x.', "Then go."]),
    "tags in code": ("```html\n<script>$a$\n```\n<b>Done</b>.", ["<script>$a$", "Done."]),
    "signs that are no tags": ("If x < 5 or a<b and c>d, use List<Table> or <your name>.",
                               ["If x < 5 or a<b and c>d, use List<Table> or <your name>."]),
    "formulas": (r"So \(\frac{a+b}{2c} \leq \sqrt{x^{n+1}}\), $ \alpha_1 $, $n$th and \boxed{\frac12}.",
                 ["So (a + b) ÷ (2 c) ≤ √(x^(n + 1)), \u03b1_1, nth and 1\u20442."]),
    "a formula of several lines": ("So:\n\\[\nx = 1. \\quad\ny = \\text{all of the rest}\n\\]\nDone.",
                                   ["So:", "x = 1.", "y = all of the rest", "Done."]),
    "a formula that never closes": (r"Take \(2 \times x and then go on. Bye.",
                                    ["Take (2 \u00d7 x and then go on.", "Bye."]),
    "signs between prices": ("Pay $10 (n = 2) or 20$.", ["Pay $10 (n = 2) or 20$."]),
    "a factorial": ("So $5! = 120$. I am 5! Yes.", ["So 5! = 120.", "I am 5!", "Yes."]),
    "dollars that are no formula": (r"Pay $5-$10, 5 $ ou 6 $, or $$. Set $HOME/$USER in C:\temp\times.",
                                    ["Pay $5-$10, 5 $ ou 6 $, or $$.", r"Set $HOME/$USER in C:\temp\times."]),
    "Unicode": ("Cafe\u0301 \uff21\uff11 \ufb01ne \U0001d41bold \u2167 5\u33a1 10³ 1½ 10\u202f000 C♯",
                ["Café A1 fine bold VIII 5m² 10³ 1½ 10000 C♯"]),
    "other languages": ("Größe: 3,5\u20134 m.\n你好\uff0c世界。น้ำ می\u200cروم 1.º",
                        ["Größe: 3,5\u20134 m.", "你好\uff0c世界。", "น้ำ می\u200cروم 1.º"]),
    "no letters": ("... *** !? 😀\n___", []),
}
# fmt: on


@pytest.mark.parametrize("kind", WRITTEN)
async def test_only_the_words_are_said_however_they_arrive(kind):
    text, said = WRITTEN[kind]
    for pieces in ([text], text):
        assert [sentence async for sentence in spoken.split(stream(pieces))] == said


FRAGMENTS = [
    *'<>/\\$&;`~{}()[]"=#*_^!-.  \n\n\u0301\uff21',
    *("<think>", "</think>", "<!--", "-->", "<b>", "</b>", '<a href="', '">', "<sub alias=x>", "</sub>"),
    *("<sup>", "</sup>", "</td>", "<td>", "&amp", "&#", "\\(", "\\)", "\\[", "\\]", "$$", "\\frac", "\\pi"),
    *("\\begin{align}", "\\end{align}", "```", "~~~", "](", " tag", "th", "x", "5", "so on ", ". ", "word"),
    "y" * 330,
]


async def split(pieces):
    return [sentence async for sentence in spoken.split(stream(pieces))]


@pytest.mark.parametrize("seed", range(4))
async def test_the_sentences_do_not_depend_on_how_the_stream_is_cut(seed):
    rng = random.Random(seed)
    for _ in range(150):
        text = "".join(rng.choices(FRAGMENTS, [rng.random() ** 6 for _ in FRAGMENTS], k=40))
        cuts = sorted(rng.choices(range(len(text)), k=rng.choice([2, 20, 200])))
        pieces = [text[start:end] for start, end in itertools.pairwise([0, *cuts, None])]
        assert await split(pieces) == await split([text]), pieces


async def read_for_first_sentence(text):
    """Return how many characters are read before the first sentence comes out."""
    characters = iter(text)
    await anext(spoken.split(stream(characters)))
    return len(text) - len(list(characters))


@pytest.mark.parametrize(
    "sentence",
    [
        "It is plain.",
        "It costs $5.",
        "So x < 5 and a<b.",
        "Ask AT&T now.",
        "A ` is a mark.",
        "<think>Hmm.</think><b>Yes</b>, \\(x^2\\) or $y$.",
        "This \\( is never closed.",
    ],
)
async def test_a_sentence_comes_out_with_the_space_after_it(sentence):
    assert await read_for_first_sentence(f"{sentence} And so on.") == len(sentence) + 1


@pytest.mark.parametrize("opening", ['<a href="', "\\(", "$$", "so <think> ", "<sub alias=x>"])
async def test_what_never_closes_is_held_back_only_up_to_a_limit(opening):
    text = f"Go {opening}" + "x. It " * 1000
    assert await read_for_first_sentence(text) <= len("Go so ") + scanner.MAX_HELD_CHARS


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "unit", ["<a b=c ", '<a b="', "\\({", "$a{", "$$ ", "](", "\\frac{", "a <think> ", "`"]
)
async def test_markup_that_is_opened_again_and_again_does_not_stall(unit):
    """A pattern that backtracks, or that scans to the end from each opening, would take many minutes."""
    assert (await split([unit * 20_000 + "\nEnd."]))[-1] == "End."
