"""Text normalization for English voices: what is written with signs and abbreviations, as a person reads it.

A form that could mean two things is left as it is written. Numbers stay digits, which the voices read well.

addresses   URLs, e-mail and IP addresses, versions and phone numbers
dates       Dates, years and times
arithmetic  Comparisons, operators, powers and scientific notation
money       Prices and their ranges
ranges      Ranges and ratios
units       Units of measurement
fractions   Fractions and mixed numbers
roman       Roman numerals
numbers     Patterns and words for numbers, which the others share
"""

from omnistage_runtime.processors.english import (
    addresses,
    arithmetic,
    dates,
    fractions,
    money,
    ranges,
    roman,
    units,
)

# The most specific forms come first: the hyphens of a date are neither a range nor a subtraction.
_STEPS = (
    addresses.RULES,
    dates.RULES,
    arithmetic.NOTATION,
    money.RULES,
    ranges.RULES,
    dates.YEARS,
    units.RULES,
    fractions.RULES,
    arithmetic.WORDS,
    roman.RULES,
)


def normalize(sentence: str) -> str:
    """Return a sentence from `spoken.split` as it is read aloud."""
    for step in _STEPS:
        sentence = step.apply(sentence)
    return " ".join(sentence.split())
