"""Dates, years and times. A date such as 03/04/2024 is left as it is, since its order is not known."""

import datetime

from omnistage_runtime.processors.english import numbers
from omnistage_runtime.processors.english.numbers import DASH, END, START
from omnistage_runtime.processors.normalization.rules import Match, RewriteRules, any_of

# Not from the module `calendar`, whose names follow the locale of the process.
_MONTH_NAMES = "January February March April May June July August September October November December"
_WEEKDAY_NAMES = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_MONTHS = _MONTH_NAMES.split()
_WEEKDAYS = _WEEKDAY_NAMES.split()
_FULL_NAMES = {name[:3]: name for name in _MONTHS + _WEEKDAYS}
_DECADES = (
    "hundreds",
    "tens",
    "twenties",
    "thirties",
    "forties",
    "fifties",
    "sixties",
    "seventies",
    "eighties",
    "nineties",
)

_SHORT_MONTH = any_of(["Sept", *(name[:3] for name in _MONTHS if name != "May")])
_MONTH = rf"\b(?:{any_of(_MONTHS)}|{_SHORT_MONTH}\b(?:\.(?= \d))?)"
_WEEKDAY = rf"\b(?:{any_of(_WEEKDAYS)}|Tues|Thurs?|{any_of(name[:3] for name in _WEEKDAYS)})\b"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_DAYS = rf"(?P<day>{_DAY})(?:st|nd|rd|th)?(?: ?{DASH} ?(?P<day>{_DAY})(?:st|nd|rd|th)?)?"
_YEAR = r"(?:1[1-9]|20)\d\d"
_YEAR_WORDS = r"(?i:in|since|until|till|by|from|during|before|after|year|circa|early|late|mid|between)"
# "In 1500 cases" is a count.
_COUNTED = r"(?!(?:was|is|as|has|his|its|this)\b)(?:\p{Ll}+s|people|feet|\p{Ll}?m|kg)\b"
_NOT_A_COUNT = rf"{END}(?! ?%|-\p{{L}}| {_COUNTED})"
_MERIDIEM = r"(?i:[ap]\.m\.|[ap]m\b)"
_CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d"


def _year(digits: str) -> str:
    if digits[1:3] == "00":
        return digits
    rest = "hundred" if digits.endswith("00") else numbers.second_pair(digits[2:])
    return f"{digits[:2]} {rest}"


def _years(match: Match) -> str:
    return match["link"].join(map(_year, match.captures("year"))) if match["link"] else _year(match["year"])


def _decade(match: Match) -> str:
    if match["century"] == "20" and match["decade"] == "0":
        return "two thousands"
    return f"{match['century'] or ''} {_DECADES[int(match['decade'])]}".strip()


def _numeric_date(written: str, year: str, month: int, day: int) -> str:
    try:
        datetime.date(int(year), month, day)
    except ValueError:
        return written
    return f"{_MONTHS[month - 1]} {numbers.ordinal(day)}, {_year(year)}"


def _year_first(date: Match) -> str:
    spoken = _numeric_date(date[0], date["year"], int(date["month"]), int(date["day"]))
    return f"{spoken} at " if date["time"] and spoken != date[0] else spoken


def _year_last(date: Match) -> str:
    month, day = sorted([int(date["first"]), int(date["second"])])
    if month != day and day <= len(_MONTHS):
        return date[0]
    return _numeric_date(date[0], date["year"], month, day)


def _days(date: Match) -> list[str]:
    return [numbers.ordinal(int(day)) for day in date.captures("day")]


def _with_year(spoken: str, date: Match) -> str:
    return f"{spoken}, {_year(date['year'])}" if date["year"] else spoken


def _month_first(date: Match) -> str:
    return _with_year(f"{_FULL_NAMES[date['month'][:3]]} {' to '.join(_days(date))}", date)


def _day_first(date: Match) -> str:
    days = " to the ".join(_days(date))
    return _with_year(f"{date['article'] or 'the '}{days} of {_FULL_NAMES[date['month'][:3]]}", date)


def _time(time: Match) -> str:
    hour = int(time["hour"])
    meridiem = f" {time['meridiem']}" if time["meridiem"] else ""
    if int(time["minute"]):
        return f"{hour} {numbers.second_pair(time['minute'])}{meridiem}"
    if meridiem or time.string.startswith(" min", time.end()):
        return f"{hour}{meridiem}"
    return f"{hour} o'clock" if 1 <= hour <= 12 else f"{hour} hundred"


def _with_seconds(time: Match) -> str:
    """Spell out hours, minutes and seconds in a way that suits both a time of day and a duration."""
    counts = zip(map(int, time.groups()), ("hour", "minute", "second"), strict=True)
    parts = [f"{count} {unit}{'' if count == 1 else 's'}" for count, unit in counts if count]
    return " ".join(parts) or "0 hours"


RULES = RewriteRules(
    (r"(?<=\d{4}-\d\d-\d\d) ?(?:\u2013| - ) ?(?=\d{4}-\d\d-)", " to "),  # 2024-03-15 - 2024-04-01
    (r"(?<=\dT\d\d:\d\d(?::\d\d)?)Z\b", " UTC"),
    (rf"(?<=\dT\d\d:\d\d):00{END}|(?<={START}{_CLOCK}):00(?= ?{_MERIDIEM}| UTC)", ""),  # 10:30:00 UTC
    # 2024-03-15
    (
        rf"{START}(?<!-)(?P<year>{_YEAR})(?P<mark>[-/])(?P<month>\d\d)(?P=mark)(?P<day>\d\d)"
        rf"(?:(?P<time>T)(?=\d\d:)|{END}(?!-\d))",
        _year_first,
    ),
    # 12/25/2023
    (
        rf"{START}(?<![-/])(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>{_YEAR}){END}",
        _year_last,
    ),
    # Mon-Fri
    (
        rf"({_WEEKDAY}|{_MONTH}) ?{DASH} ?({_WEEKDAY}|{_MONTH})\b",
        lambda span: f"{_FULL_NAMES[span[1][:3]]} to {_FULL_NAMES[span[2][:3]]}",
    ),
    (rf"(?<=\b\d{{3}}0s){DASH}(?=\d+0s\b)", " to "),  # 1980s-90s
    (rf"(?<={_MONTH} {_DAY}) ?{DASH} ?(?={_MONTH} \d)", " to "),  # May 5 - June 3
    # Fri, Oct 3
    (rf"({_WEEKDAY})\.?(?=,? (?:{_MONTH} \d|\d\d? {_MONTH}))", lambda weekday: _FULL_NAMES[weekday[1][:3]]),
    # 4 July 1905
    (
        rf"(?P<article>\b[Tt]he )?{START}{_DAYS} (?P<month>{_MONTH})"
        rf"(?:,? (?P<year>{_YEAR}))?{END}(?! {_DAY}\b)",
        _day_first,
    ),
    # "In March 20 people came" has no day.
    (
        rf"\b[Ii]n {_MONTH} \d+ (?=\p{{Ll}})(*SKIP)(*FAIL)|"
        rf"(?P<month>{_MONTH}) {_DAYS}(?:,? (?P<year>{_YEAR}))?{END}(?!%)",
        _month_first,
    ),
    # Jan 2024
    (rf"({_MONTH}),? ({_YEAR}){END}", lambda date: f"{_FULL_NAMES[date[1][:3]]} {_year(date[2])}"),
    # 1980s, in her 30s
    (
        rf"(?:{START}(?P<century>1[1-9]|20)"
        r"|(?<=\b(?:[Ii]n the|h(?:is|er)|their|my|your|early|late|mid)[ -])(?![01])|(?<= )['\u2019](?![01]))"
        r"(?P<decade>\d)0['\u2019]?s\b",
        _decade,
    ),
    (rf"(?<={START}{_CLOCK}|\d ?{_MERIDIEM}) ?{DASH} ?(?={_CLOCK}|\d\d? ?{_MERIDIEM})", " to "),  # 9:00-17:00
    (rf"{START}(\d\d?) ?{DASH} ?(?=(?:{_CLOCK}|\d\d?) ?{_MERIDIEM})", r"\1 to "),  # 9-5pm
    (rf"{START}(\d\d?):([0-5]\d):([0-5]\d){END}", _with_seconds),  # 2:01:09
    # 9:05 am
    (
        rf"{START}(?<!\b(?i:ratio|scale|odds|diluted?)(?: of| is| are)? )"
        r"(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)"
        rf"(?: ?(?P<meridiem>{_MERIDIEM})|{END}(?! (?:ratio|scale|dilution)))",
        _time,
    ),
)

# These rules run after the rules for ranges. Four digits are read as a year only in the contexts below.
YEARS = RewriteRules(
    # 1939 to 1945
    (
        rf"{START}(?P<year>{_YEAR})(?<!00)(?P<link> to )(?P<year>{_YEAR}){_NOT_A_COUNT}",
        _years,
    ),
    # in 1984
    (
        rf"(?<=\b{_YEAR_WORDS}[ -])(?P<year>{_YEAR})"
        rf"(?:(?P<link> (?:and|to|or) )(?P<year>{_YEAR}))?{_NOT_A_COUNT}",
        _years,
    ),
    # 2023 to 24, 1215 AD
    (
        rf"{START}(?:19|20)\d\d(?= to \d\d{END})|{START}{_YEAR}(?= (?:AD|BCE?|CE)\b)",
        lambda year: _year(year[0]),
    ),
)
