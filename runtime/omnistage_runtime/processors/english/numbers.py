"""Patterns and words for numbers, which the English rules share."""

import regex

from omnistage_runtime.processors.normalization.rules import Match

NUMBER = r"(?:\d++(?:,\d{3}(?!\d))*+(?:\.\d++)?+|\.\d++)"
# These match before and after a number that is not part of a word, a longer number or a code.
START = r"(?<![\w.]|\d[,:])"
END = r"(?!\w|[.,:]\d)"
DASH = r"[-\u2013]"

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_ORDINAL_SUFFIXES = {1: "st", 2: "nd", 3: "rd"}
_AFTER_ARTICLE = regex.compile(r"(?<=\b[Aa]n? )")
_NOUN = regex.compile(r"-\p{L}| (?!(?:and|or|to|in|of|at|on|for|per|is)\b)\p{L}")


def value(number: str) -> float:
    """Return the value of a match of `NUMBER`."""
    return float(number.replace(",", ""))


def digit_by_digit(digits: str) -> str:
    return " ".join(_DIGITS[int(digit)] for digit in digits)


def ordinal(number: int) -> str:
    """Return the number with its ordinal suffix, as in "22nd"."""
    is_teen = number % 100 in (11, 12, 13)
    suffix = "th" if is_teen else _ORDINAL_SUFFIXES.get(number % 10, "th")
    return f"{number}{suffix}"


def second_pair(digits: str) -> str:
    """Return the last two digits of a year or a time: "oh 5" for 05."""
    number = int(digits)
    return f"oh {number}" if number < 10 else str(number)


def is_attributive(quantity: Match) -> bool:
    """Return whether a quantity describes the noun after it, as in "a 10 km race". Its unit is singular."""
    text = quantity.string
    return bool(_AFTER_ARTICLE.match(text, quantity.start()) and _NOUN.match(text, quantity.end()))
