"""Ranges, ratios and dimensions. A hyphen between numbers is "to" only where it is likely to be a range."""

import regex

from omnistage_runtime.processors.english import numbers, units
from omnistage_runtime.processors.english.numbers import DASH, END, NUMBER, START
from omnistage_runtime.processors.normalization.rules import Match, RewriteRules

_ABBREVIATIONS = {"pp.": "pages", "p.": "page", "approx.": "approximately", "Fig.": "Figure", "vs.": "versus"}
# Words that come before an identifier, as in "flight 12-34" and "a Boeing 747-800".
_CODE_WORDS = r"(?i:model|flight|part|serial|order|case|code|id|isbn|form|section|figure|table|room|number"
_CODE_WORDS += r"|account|invoice|ticket|reference|pin|zip|extension)"
_AFTER_CODE_WORD = regex.compile(rf"(?<=\b{_CODE_WORDS}(?::| is| was)? )")
_AFTER_LABEL = regex.compile(r"(?<=\b(?:Step|Day|Week|Option|Level|Item|Chapter|Phase|Gate|Boeing) )")
_AFTER_BETWEEN = regex.compile(r"(?<=\b[Bb]etween )")
_AFTER_SCORE_WORD = regex.compile(r"(?<=\b(?:won|lost|drew|beat \w+|leads?|led|voted|score (?:was|is|of)) )")
_YEARS = regex.compile(r"(?:1\d|20)(\d\d)-(\d\d)")


def _is_range(span: Match) -> bool:
    low = span["low"]
    high = span["high"]
    if _AFTER_LABEL.match(span.string, span.start()) and (" " in span["dash"] or len(low) > 2):
        return False
    if "\u2013" in span["dash"] or _AFTER_SCORE_WORD.match(span.string, span.start()):
        return True
    if _AFTER_CODE_WORD.match(span.string, span.start()):
        return False
    if years := _YEARS.fullmatch(f"{low}-{high}"):
        # 2010-11 may be a month.
        return int(years[2]) > max(int(years[1]), 12)
    has_leading_zero = regex.match(r"0\d", low) or regex.match(r"0\d", high)
    may_be_phone = regex.fullmatch(r"\d{3}-\d{3}[1-9]|\d\d[1-9]-\d{4}", span[0])
    is_oil_grade = regex.fullmatch(r"\d\d?W-\d0", span[0])
    if has_leading_zero or may_be_phone or is_oil_grade:
        return False
    return bool(span["negative"]) or numbers.value(low) < numbers.value(high)


def _range(span: Match) -> str:
    if not _is_range(span):
        link = "dash"
    elif _AFTER_BETWEEN.match(span.string, span.start()):
        link = "and"
    else:
        link = "to"
    return f"{span['negative'] or ''}{span['low']}{span['unit'] or ''} {link} {span['high']}"


RULES = RewriteRules(
    (r"\b(?:pp?|Fig)\.(?= ?\d)|\b(?:approx|vs)\.(?= )", lambda short: f"{_ABBREVIATIONS[short[0]]} "),
    (r"  +", " "),
    # 3-8, 5%-10%
    (
        rf"(?<!\w{DASH}?|[./]|\d[,:])(?P<negative>[-\u2212])?(?P<low>{NUMBER})"
        rf"(?P<unit>%|°|[kK]|st|nd|rd|th| ?{units.SYMBOL})?"
        rf"(?P<dash>{DASH}| {DASH} )(?P<high>{NUMBER})(?!{DASH}[\d\p{{Lu}}]|[.:/]\d)",
        _range,
    ),
    # Any other en dash between numbers.
    (r"(?<=[\d¼-¾]) ?\u2013 ?(?=[\d¼-¾])|(?<=\d)\u2013(?=[-\u2212]\d)", " to "),
    (r"(?<=[¼-¾]|(?<!/)\b\d/\d)-(?=\d(?:/\d)?\b|[¼-¾])", " to "),  # 1/2-3/4
    (r"(?<=\b\p{Lu})\u2013(?=\p{Lu}\b)|(?<=\bA)-(?=Z\b)", " to "),  # A-Z
    # 16:9, but after a name it is a verse: Genesis 1:1.
    (
        rf"{START}(?<!\b(?!Ratio|Scale|Odds|Mix|Dilute|Use|The|An)\p{{Lu}}\p{{Ll}}+ )(\d++):(\d++){END}",
        lambda ratio: ratio[0] if len(ratio[2]) == 2 and int(ratio[1]) > 24 else f"{ratio[1]} to {ratio[2]}",
    ),
    # 1920x1080
    (rf"{START}(?!0x){NUMBER}(?:x{NUMBER})++(?!\p{{L}}{{3}}| ?=)", lambda size: size[0].replace("x", " by ")),
)
