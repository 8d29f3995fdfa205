"""Text normalization for English voices: rewrites symbols and abbreviations as a person would read them.

A form that could mean two things is left as it is written. Numbers stay digits, which the voices read well.

Modules, from the top layer down:

- `addresses`: URLs, e-mail and IP addresses, versions and phone numbers.
- `abbreviations`: "w/" and "w/o".
- `dates`: dates, years and times.
- `arithmetic`: comparisons, operators, powers and scientific notation.
- `money`: prices and their ranges.
- `ranges`: ranges, ratios and dimensions.
- `units`: units of measurement.
- `fractions`: fractions and mixed numbers.
- `roman`: Roman numerals.
- `numbers`: patterns and words for numbers, which the other modules share.
"""

from omnistage_runtime.processors.english import (
    abbreviations,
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
    abbreviations.RULES,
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
