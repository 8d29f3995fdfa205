"""How the English rules read signs and abbreviations, and what they leave as it is written."""

import random
import re

import pytest

from omnistage_runtime.processors import english

READINGS = {
    "$3.50, $1, €0.99 or £1,200.00.": "3 dollars and 50 cents, 1 dollar, 99 cents or 1,200 pounds.",
    "$2.5 million or $40k": "2.5 million dollars or 40 thousand dollars",
    "$0.125 or $5 Bob": "0.125 dollars or 5 dollars Bob",
    "$5m, $2 Million, US$1T": "5 million dollars, 2 Million dollars, 1 trillion US dollars",
    "$0.01 or £1.01": "1 cent or 1 pound and 1 penny",
    "$500-$2 million": "500 dollars to 2 million dollars",
    "$5 - $3 = $2": "5 dollars minus 3 dollars equals 2 dollars",
    "At 09:00, 2*(3+4)*5": "At 9 o'clock, 2 times the quantity 3 plus 4, times 5",
    "No. 5 is #1 in C#. No. It is 2 * 3.": "number 5 is number 1 in C sharp. No. It is 2 times 3.",
    "At 9:00 a.m., 10:00 or 10:30, for 1:00:00": "At 9 a.m., 10 o'clock or 10 30, for 1 hour",
    "3-8 = -5": "3 minus 8 equals minus 5",
    "n = 10-20": "n equals 10 to 20",
    "Flight 12-34 and 7-2": "Flight 12 dash 34 and 7 dash 2",
    "2024-03-15T10:30:00Z or 15.03.2024": "March 15th, 20 24 at 10 30 UTC or March 15th, 20 24",
    "Profit = revenue - cost": "Profit equals revenue minus cost",
    "$3 - 8 each, or $3 - 8 people": "3 to 8 dollars each, or 3 dollars, 8 people",
    "100 000-200 000": "100 000 dash 200 000",
    "10^3-10^5 cells, 3 * 8-12 reps": "10 cubed to 10 to the power of 5 cells, 3 times 8 to 12 reps",
    "Type I errors": "Type 1 errors",
    "a<b and c>d": "A is less than b and c is greater than d",
    "2g + 1 is 5 g": "2g plus 1 is 5 grams",
    "Your code is 123-456, or reach 555-1200": "Your code is 123 dash 456, or reach 555 dash 1200",
    "Call 100-200 people about 5W-30 oil": "Call 100 to 200 people about 5W dash 30 oil",
    "3 - 10 is -7, and 3 x 4 is 12": "3 minus 10 is minus 7, and 3 times 4 is 12",
    "Ages 3-10 is 5 dollars": "Ages 3 to 10 is 5 dollars",
    "x = 5 - a good start": "x equals 5, a good start",
    "Speed - v = d": "Speed - v equals d",
    "5*.5 or 5 * -3": "5 times 0.5 or 5 times minus 3",
    "So 2 * (3!) (I got 5!)": "So 2 times (3 factorial) (I got 5!)",
    "In 2020 1/3 of us ate 1 1/2 pies": "In 20 20 1 third of us ate 1 and 1 half pies",
    "Dilute 1:20 for 5:00 min": "Dilute 1 to 20 for 5 minutes",
    "Tea w/ milk, w/o sugar (w/lemon)": "Tea with milk, without sugar (with lemon)",
    "W/ 2 eggs, W/O ham, w/out salt: 3 w/ rice": "with 2 eggs, without ham, without salt: 3 with rice",
    "50 W/ channel": "50 watts/ channel",
    "Is it w/o or w/?": "Is it without or with?",
    "See example.com/w/o": "See example dot com slash w slash o",
}
AMBIGUOUS = [
    "It is due 03/04/2024, or on 3/4, after 9/11, and ends 1/2.",
    "Raise 5m, film in 4K and put 2 in a box on 5G.",
    "Pay $2x, $1.5x or €3,50.",
    "An IV drip for Malcolm X, in XL, is the MIX I like.",
    "The Part I need is what Henry V. Smith has.",
    "It was found in 1500 cases, in seat 4L.",
    "Well <laugh> use List<String>, C++ and 0x10.",
    "See 401(k) and 5(a)(1). In March 20 people set the 30s limit.",
    "Dial 1-800-FLOWERS for Class XL.",
    "COVID-19, H-1B, 2024-13-45 and 978-3-16-148410-0",
    "Press * to go back, dial *67 or SELECT * FROM it.",
    "Administer IV fluids, then Morphine IV.",
    "Read Genesis 1:1 at 100 W 42nd St.",
    "A b/w photo, r/w/o access, 5% w/v, the w/h ratio and w/index.html",
    "It gives 100 w/channel.",
]


@pytest.mark.parametrize("written", READINGS)
def test_english_is_read_as_a_person_reads_it(written):
    assert english.normalize(written) == READINGS[written]


@pytest.mark.parametrize("written", AMBIGUOUS)
def test_a_form_with_several_meanings_is_left_as_it_is_written(written):
    assert english.normalize(written) == written


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_forms_keeps_its_words_in_order(seed):
    fragments = [
        *"$€£-\u2013\u2212+*/^=<>()~:.,%°²½\u2044∑_|'\"!#@      0123٣xaImshe",
        "12",
        "2024",
        "555",
        "00",
    ]
    fragments += [
        "km",
        "Jan",
        "May ",
        "Sept",
        "Mon",
        "pm",
        "VIII",
        "Henry ",
        "Part ",
        "v",
        " to ",
        "K",
        "sq ",
    ]
    rng = random.Random(seed)
    for _ in range(1500):
        parts = [
            "".join(rng.choices(fragments, [rng.random() ** 4 for _ in fragments], k=8)) for _ in range(2)
        ]
        text = f"alpha {parts[0]} bravo {parts[1]} charlie"
        assert re.search("alpha.*bravo.*charlie", english.normalize(text)), text
