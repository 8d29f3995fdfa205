"""Units of measurement after a number.

An ambiguous symbol, as in 5m, 4K or 2 in, is left as it is written.
"""

import regex

from omnistage_runtime.processors.english import numbers
from omnistage_runtime.processors.english.numbers import NUMBER, START
from omnistage_runtime.processors.normalization.rules import Match, RewriteRules, any_of

_PREFIXES = {"n": "nano", "µ": "micro", "μ": "micro", "m": "milli", "c": "centi", "k": "kilo", "K": "kilo"}
_PREFIXES |= {"M": "mega", "G": "giga", "T": "tera", "P": "peta"}
# A symbol, its name, and the prefixes that it takes.
_PREFIXED = (
    ("m", "meter", "nµμmck"),
    ("g", "gram", "nµμmkK"),
    ("s", "second", "nµμm"),
    ("l", "liter", "µμmc"),
    ("L", "liter", "µμm"),
    ("Hz", "hertz", "kKMGT"),
    ("W", "watt", "mkMGT"),
    ("Wh", "watt hour", "kMGT"),
    ("V", "volt", "mk"),
    ("A", "amp", "µμm"),
    ("Ah", "amp hour", "m"),
    ("J", "joule", "kM"),
    ("N", "newton", "k"),
    ("Pa", "pascal", "kMG"),
    ("Ω", "ohm", "kM"),
    ("mol", "mole", "µμm"),
    ("cal", "calorie", "k"),
    ("B", "byte", "kKMGTP"),
    ("b", "bit", "MG"),
    ("bps", "bit per second", "kKMG"),
)
_NAMES = {symbol: name for symbol, name, _ in _PREFIXED}
_NAMES |= {
    prefix + symbol: _PREFIXES[prefix] + name for symbol, name, prefixes in _PREFIXED for prefix in prefixes
}
_NAMES |= {
    symbol: name
    for symbols, name in (
        ("KiB", "kibibyte"),
        ("MiB", "mebibyte"),
        ("GiB", "gibibyte"),
        ("TiB", "tebibyte"),
        ("mi", "mile"),
        ("yd yds", "yard"),
        ("ft", "foot"),
        ("lb lbs", "pound"),
        ("oz", "ounce"),
        ("gal", "gallon"),
        ("qt", "quart"),
        ("tsp", "teaspoon"),
        ("tbsp Tbsp", "tablespoon"),
        ("mcg", "microgram"),
        ("dL dl", "deciliter"),
        ("kgs", "kilogram"),
        ("sec secs", "second"),
        ("min mins", "minute"),
        ("h hr hrs", "hour"),
        ("wk wks", "week"),
        ("mo", "month"),
        ("yr yrs", "year"),
        ("mph", "mile per hour"),
        ("kph", "kilometer per hour"),
        ("mpg", "mile per gallon"),
        ("rpm RPM", "revolution per minute"),
        ("bpm BPM", "beat per minute"),
        ("fps FPS", "frame per second"),
        ("ppm", "part per million"),
        ("psi", "pound per square inch"),
        ("mmHg", "millimeter of mercury"),
        ("hPa", "hectopascal"),
        ("dB", "decibel"),
        ("hp", "horsepower"),
        ("px", "pixel"),
        ("°", "degree"),
        ("°C ºC", "degree Celsius"),
        ("°F ºF", "degree Fahrenheit"),
        ("¢", "cent"),
    )
    for symbol in symbols.split()
}
_IRREGULAR_PLURALS = {"foot": "feet"}
_UNCOUNTED = ("hertz", "horsepower")
_DIRECTIONS = {"N": "north", "S": "south", "E": "east", "W": "west"}
_POWERS = {"2": "square", "3": "cubic"}
_PERIODS = ("second", "minute", "hour", "day", "night", "week", "month", "year", "person", "user", "unit")

# A single letter is a unit only with a space before it, apart from these: 5g, 12V, 60W, 2L, 3h.
SYMBOL = rf"(?:(?:{any_of(name for name in _NAMES if len(name) > 1)}|[gVWLh]|(?<= )[mslJN]|Ω)\b|[°¢])"
DENOMINATOR = rf"{any_of([*_NAMES, *_PERIODS])}\b"
_QUANTITY = rf"{START}(?P<number>{NUMBER}(?:[/\u2044]\d++)?[¼-¾⅓-⅞]?|[¼-¾⅓-⅞])"
_LABELS = "room|seat|gate|flat|apartment|suite|figure|section|route|highway|form"
_AFTER_LABEL = regex.compile(rf"(?<=\b(?i:{_LABELS}) )")
_ALGEBRA = regex.compile(
    r" ?[=+\u2212\u00d7*]| [b-z]\b|\. \p{Lu}|['\u2019&-]\p{L}| \p{Lu}\p{Ll}| \d+(?:st|nd|rd|th)\b| dash "
)


def singular(symbol: str) -> str:
    """Return the name of a unit, or of a period such as "month"."""
    return _NAMES.get(symbol, symbol)


def _plural(name: str) -> str:
    if name.endswith(_UNCOUNTED):
        return name
    return _IRREGULAR_PLURALS.get(name) or regex.sub(r"(?= per | of | [CF])|$", "s", name, count=1)


def _is_singular(quantity: Match) -> bool:
    is_one = quantity["number"] == "1" and not quantity.string.endswith("^", 0, quantity.start())
    is_fraction = regex.fullmatch(r"\d[/\u2044]\d|[¼-¾⅓-⅞]", quantity["number"])
    is_mixed = regex.match(r"(?<=\d )", quantity.string, pos=quantity.start())
    return (
        is_one
        or bool(is_fraction and not is_mixed)
        or quantity["gap"] == "-"
        or numbers.is_attributive(quantity)
    )


def _is_unit(quantity: Match) -> bool:
    """Return False for a letter that is a variable, a label or an initial: 2g + 1, seat 4L, 12 W Elm."""
    if _AFTER_LABEL.match(quantity.string, quantity.start()):
        return False
    is_letter = len(quantity["unit"]) == 1 and quantity["unit"].isascii() and not quantity["per"]
    return not (is_letter and _ALGEBRA.match(quantity.string, quantity.end()))


def _denominator(symbol: str, power: str | None) -> str:
    name = singular(symbol)
    if not power:
        return name
    return "second squared" if (name, power) == ("second", "2") else f"{_POWERS[power]} {name}"


def _quantity(quantity: Match) -> str:
    if not _is_unit(quantity):
        return quantity[0]
    name = _NAMES[quantity["unit"]]
    words = [quantity["number"]]
    if quantity["power"] or quantity["square"]:
        words.append(_POWERS[quantity["power"] or "2"])
    words.append(name if _is_singular(quantity) else _plural(name))
    for denominator in quantity.captures("per"):
        symbol, _, power = denominator.partition("^")
        words += ["per", _denominator(symbol, power)]
    return " ".join(words)


def _height(height: Match) -> str:
    feet = "foot" if height[1] == "1" else "feet"
    inches = "inch" if height[2] == "1" else "inches"
    return f"{height[1]} {feet} {height[2]} {inches}"


RULES = RewriteRules(
    (r"(?<=\d ?)° (?=[CF]\b)", "°"),
    (r"(?<=\d)°(?=[NSEW]\b|\d)", "° "),
    (r"(?<=\d)h(?=\d\d?min\b)", "h "),  # 1h30min
    (r"(?<=\d)(?=m/s\b)", " "),  # 5m/s
    (rf"(?<!°.{{0,4}}){START}(\d)['\u2019\u2032] ?(\d\d?)(?:[\"\u201d\u2033]|'')", _height),  # 5'11"
    # 12km, 75 m^2, 5 mg/kg
    (
        rf"{_QUANTITY}(?P<gap>[ -]?)(?P<square>sq\.? ?)?(?P<unit>{SYMBOL})(?:\^(?P<power>[23])\b)?"
        rf"(?:/(?P<per>{DENOMINATOR}(?:\^[23]\b)?))*(?:(?<=\p{{Ll}}{{2}})\.(?= \p{{Ll}}))?",
        _quantity,
    ),
    (rf"(?<=\d \p{{Ll}}+s)/({DENOMINATOR})", lambda rate: f" per {singular(rate[1])}"),  # 50 tokens/s
    (r"(?<=(?:feet|foot) \d\d?) ?in\b(?! (?:the|an?)\b)", " inches"),  # 6 feet 2 in
    (r"(?<=\d degrees? )[NSEW]\b", lambda direction: _DIRECTIONS[direction[0]]),
    (r"(?<=\d) ?‰", " per mille"),
)
