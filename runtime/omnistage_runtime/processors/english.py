"""English that is not said in the order in which it is written, for a voice that reads sign by sign."""

import re

_MONEY = {"$": ("dollar", "cent", "cents"), "€": ("euro", "cent", "cents"), "£": ("pound", "penny", "pence")}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
# A sum that runs on, as in $2x or €3,50, is left as it is written.
_PRICE = re.compile(
    rf"([{''.join(_MONEY)}])(\d+(?:,\d{{3}})*)(\.\d+)?"
    rf"((?ai:{'|'.join(_SCALES)}| thousand| (?:m|b|tr)illion))?(?!\w|[.,]\d)"
)
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=[A-Z])(?=\$\d)", " "),  # US$5
        (r"\bNo\. ?(?=\d)|(?<!\w)#(?=\d+\b)", "number "),
        (r"(?<![\d:])0?(\d\d?):00(?= ?(?i:[ap]\.?m)\b)", r"\1"),
        (r"(?<![\d:])0?(\d\d?):00\b(?!:)", r"\1 o'clock"),
        (r"(?<=[\d)]) ?[*\u00d7] ?(?=[\d(])", " times "),
    )
]


def as_said(text: str) -> str:
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return _PRICE.sub(_price, text)


def _price(match: re.Match[str]) -> str:
    sign, whole, fraction, scale = match.groups("")
    unit, hundredth, hundredths = _MONEY[sign]
    if scale or len(fraction) not in (0, len(".00")):
        return " ".join([whole + fraction, *_SCALES.get(scale.lower(), scale).split(), f"{unit}s"])
    large = f"{whole} {unit}{'' if whole == '1' else 's'}"
    if not (cents := int(fraction[1:] or 0)):
        return large
    small = f"{cents} {hundredth if cents == 1 else hundredths}"
    return small if whole == "0" else f"{large} and {small}"
