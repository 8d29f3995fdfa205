"""Fractions and mixed numbers.

A form that may be a date or a name, such as 9/11, is left as it is written.
"""

import unicodedata

from omnistage_runtime.processors.english.numbers import END, START
from omnistage_runtime.processors.normalization.rules import Match, RewriteRules

_PARTS = {2: "half", 3: "third", 4: "quarter", 5: "fifth", 6: "sixth", 7: "seventh", 8: "eighth", 9: "ninth"}
_PARTS |= {10: "tenth", 16: "sixteenth"}
_DATE_WORDS = r"on|by|due|from|until|since|dated?|ends|starts|expires|born|(?:mon|tues|wednes|thurs|fri)day"
_NOT_AFTER_DATE_WORD = rf"(?<!\b(?i:{_DATE_WORDS}|page|step|rated|scored?):? |/)"
_MEASURED = r"(?: (?:of|cups?|teaspoons?|tablespoons?|inch(?:es)?|pounds?|miles?|hours?|ounces?)\b|-inch)"


def _fraction(fraction: Match) -> str:
    numerator = int(fraction["numerator"])
    denominator = int(fraction["denominator"])
    whole = f"{fraction['whole']} and " if fraction["whole"] else ""
    if denominator not in _PARTS or numerator >= denominator:
        return f"{whole}{numerator} over {denominator}"
    return f"{whole}{numerator} {_PARTS[denominator]}{'' if numerator == 1 else 's'}"


RULES = RewriteRules(
    (r"[¼-¾⅐-⅞]", lambda vulgar: " " + unicodedata.normalize("NFKC", vulgar[0])),
    # The commonest fractions need no context.
    (
        rf"{START}{_NOT_AFTER_DATE_WORD}(?:1/[234]|2/3|3/4){END}(?!/)",
        lambda common: common[0].replace("/", "\u2044"),
    ),
    (rf"{START}(?<!/)([1-9])/([2-68]|10|16)(?={_MEASURED})", "\\1\u2044\\2"),  # 5/8 inch
    # The second half of a spoken year is not the whole part of a mixed number, as in "in 20 24 1/3 left".
    (
        rf"{START}(?:(?<!\b\d\d (?:oh )?)(?P<whole>\d++)(?: +|-))?"
        r"(?P<numerator>\d++)\u2044(?P<denominator>\d++)",
        _fraction,
    ),
    (r"\u2044", " over "),
    (r"\b24/7\b(?!/)", "24 7"),
)
